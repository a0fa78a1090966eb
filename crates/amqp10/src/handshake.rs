//! From the protocol header through SASL to an open connection.

use std::sync::Arc;

use duemq_core::{RefusalKind, Span, shown};
use duemq_sections::{Binary, Encode, Encoder, Item, Symbol, Symbols, Text, as_table};
use duemq_session::{Context, Ending, login};
use duemq_store::BatchIndex;
use duemq_wire10::{
    AMQP_HEADER, LEAST_FRAME_MAX, Open, SASL_HEADER, SaslChallenge, SaslInit, SaslMechanisms, SaslOutcome,
    SaslResponse, write_frame, write_sasl_frame,
};

use crate::connection::{Connection, Phase};
use crate::fault::{Result, fail};

const CAPABILITIES: [&str; 2] = ["LINK_PAIR_V1_0", "ANONYMOUS-RELAY"];
const LEAST_IDLE_TIME_OUT: u32 = 1000;
/// The codes of a `sasl-outcome`.
const SASL_OK: u8 = 0;
const SASL_AUTH: u8 = 1;

fn say_sasl(context: &mut Context, performative: impl Encode) {
    context.writer.answer(BatchIndex::default(), |out| write_sasl_frame(out, performative));
}

/// Answers with the header that the client should have sent.
pub(crate) fn greet(connection: &mut Connection, context: &mut Context, header: &[u8; 8]) {
    let is_first = connection.phase == Phase::AwaitingSaslHeader;
    let expected = if is_first { SASL_HEADER } else { AMQP_HEADER };
    context.writer.answer(BatchIndex::default(), |out| out.extend_from_slice(&expected));
    if *header != expected {
        let why = if is_first { "it must log in with SASL" } else { "no AMQP header followed SASL" };
        tracing::info!(connection = context.transport().name(), "closing an AMQP 1.0 connection: {why}");
        connection.end(context, Ending::Flush);
    } else if is_first {
        (connection.phase, connection.frame_max) =
            (Phase::AwaitingInit, context.core.config().logins.initial_frame_max);
        let offered = login::mechanisms(context);
        say_sasl(context, SaslMechanisms { mechanisms: Symbols::Given(&offered) });
    } else {
        connection.phase = Phase::AwaitingOpen;
    }
}

pub(crate) fn handle_sasl(connection: &mut Connection, context: &mut Context, code: u64, fields: Item) -> Result {
    let (mechanism, response) = match (connection.phase, code) {
        (Phase::AwaitingInit, SaslInit::CODE) => match SaslInit::read(fields)? {
            SaslInit { mechanism: Symbol(b"PLAIN"), initial_response: None } => {
                connection.phase = Phase::AwaitingResponse;
                say_sasl(context, SaslChallenge::default());
                return Ok(());
            }
            SaslInit { mechanism: Symbol(name), initial_response } => (name, initial_response.unwrap_or_default()),
        },
        (Phase::AwaitingResponse, SaslResponse::CODE) => (&b"PLAIN"[..], SaslResponse::read(fields)?.response),
        _ => fail!(Connection, "illegal-state", "unexpected SASL frame {code:#04x} at this point"),
    };
    let Binary(response) = response;
    match login::start(context, mechanism, response) {
        Ok(name) => (connection.mechanism, connection.phase) = (name, Phase::Authenticating),
        Err(refusal) => {
            tracing::info!(connection = context.transport().name(), "refused a login: {refusal}");
            logged_in(connection, context, Err(&refusal.text));
        }
    }
    Ok(())
}

pub(crate) fn logged_in(
    connection: &mut Connection,
    context: &mut Context,
    outcome: std::result::Result<Option<Arc<str>>, &str>,
) {
    say_sasl(context, SaslOutcome { code: if outcome.is_ok() { SASL_OK } else { SASL_AUTH } });
    match outcome {
        Ok(user) => (connection.user, connection.phase) = (user, Phase::AwaitingAmqpHeader),
        Err(_) => connection.end(context, Ending::Linger),
    }
}

pub(crate) fn open(connection: &mut Connection, context: &mut Context, open: Open) -> Result {
    let limits = context.core.config().limits;
    connection.client_frame_max = match open.max_frame_size.unwrap_or(u32::MAX) {
        size @ ..LEAST_FRAME_MAX => {
            fail!(Connection, "frame-size-too-small", "max-frame-size {size} is below the minimum of {LEAST_FRAME_MAX}")
        }
        size => size,
    };
    let idle_time_out = open.idle_time_out.filter(|ms| *ms > 0);
    if let Some(ms @ ..LEAST_IDLE_TIME_OUT) = idle_time_out {
        fail!(Connection, "not-allowed", "idle-time-out {ms} ms is below the minimum of {LEAST_IDLE_TIME_OUT} ms");
    }
    let properties = open.properties.unwrap_or(Item::NULL);
    properties.check()?;
    let vhost = open.hostname.and_then(|Text(host)| host.strip_prefix(b"vhost:")).unwrap_or(b"/");
    connection.caller = Some(match login::enter_vhost(context, vhost) {
        Ok(caller) => caller,
        Err(refusal) if refusal.kind == RefusalKind::Exhausted => {
            fail!(Connection, "resource-limit-exceeded", "{refusal}")
        }
        Err(refusal) => fail!(Connection, "unauthorized-access", "{refusal}"),
    });
    let (user, vhost) = (connection.user(), shown(vhost));
    tracing::debug!(connection = context.transport().name(), ?user, %vhost, "opened an AMQP 1.0 connection");
    (connection.client_properties, connection.container_id) = (as_table(properties), open.container_id.0.into());
    // The setting counts sessions, whose numbers start at 0.
    connection.channel_max = limits.channel_max.wrapping_sub(1).min(open.channel_max.unwrap_or(u16::MAX));
    (connection.frame_max, connection.heartbeat) = (limits.frame_max, limits.heartbeat);
    (connection.phase, connection.wants_heartbeats) = (Phase::Running, idle_time_out.is_some());
    context.open_unevenly(limits.heartbeat, idle_time_out.map(|ms| Span(ms.into())));
    send_open(connection, context);
    Ok(())
}

pub(crate) fn send_open(connection: &Connection, context: &mut Context) {
    let (config, mut properties) = (context.core.config(), Vec::new());
    Encoder::new(&mut properties).map(|map| {
        for (name, value) in config.server_properties().into_iter().chain([("node", &*config.cluster_name)]) {
            map.put(Symbol(name.as_bytes())).put(value);
        }
    });
    let open = Open {
        container_id: Text(config.cluster_name.as_bytes()),
        max_frame_size: Some(config.limits.frame_max),
        channel_max: Some(connection.channel_max),
        // As the specification advises, it announces less than it allows.
        idle_time_out: Some(u32::from(connection.heartbeat) * 500),
        offered_capabilities: Some(Symbols::Given(&CAPABILITIES)),
        properties: Item::split(&properties).ok().map(|(map, _)| map),
        ..Open::default()
    };
    context.writer.answer(BatchIndex::default(), |out| write_frame(out, 0, open));
}
