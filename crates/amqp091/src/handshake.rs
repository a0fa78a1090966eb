//! From the protocol header to an open connection, and the other methods of channel 0.

use std::sync::Arc;

use duemq_core::{Caller, Limits, Refusal, durability, shown};
use duemq_session::{Context, Ending, login};
use duemq_store::BatchIndex;
use duemq_wire::{Method, PROTOCOL_HEADER, TableBuf, Value};

use crate::connection::{Cause, Connection, NO_CAUSE, Phase};
use crate::exception::{Result, exception, fail};

const CAPABILITIES: [&str; 10] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
    // For shovels: messages of AMQP 1.0 can pass as they are stored.
    "envelopes",
];
const LEAST_FRAME_MAX: u32 = 4096;
const UPDATE_SECRET: Cause = (10, 70);

/// The client's choice, where 0 leaves it to the broker.
fn negotiate<T: Copy + Ord + Default + std::fmt::Display>(name: &str, asked: T, offered: T) -> Result<T> {
    match (asked == T::default(), offered == T::default()) {
        (true, _) => Ok(offered),
        (false, false) if asked > offered => {
            fail!(NotAllowed, "negotiated {name} = {asked} is higher than the maximum allowed value ({offered})")
        }
        _ => Ok(asked),
    }
}

pub(crate) fn greet(connection: &mut Connection, context: &mut Context, header: &[u8; 8]) {
    // The second is what clients of the 0-9 draft send, which RabbitMQ takes too.
    if *header != PROTOCOL_HEADER && header != b"AMQP\x01\x01\x00\x09" {
        let (name, header) = (context.transport().name(), header.escape_ascii());
        tracing::info!(
            connection = name,
            "closing a connection: it began with '{header}', and DueMQ speaks AMQP 0-9-1 and 1.0"
        );
        connection.end(context, Ending::Flush);
        return context.writer.answer(BatchIndex::default(), |out| out.extend_from_slice(&PROTOCOL_HEADER));
    }
    let capabilities =
        CAPABILITIES.into_iter().fold(TableBuf::default(), |all, name| all.with(name, Value::Bool(true)));
    let config = context.core.config();
    let mut properties = TableBuf::default().with("capabilities", Value::Table(capabilities.as_table()));
    config.server_properties().into_iter().for_each(|(name, text)| properties.push(name, Value::Text(text.as_bytes())));
    (connection.phase, connection.frame_max) = (Phase::AwaitingStartOk, config.logins.initial_frame_max);
    let mechanisms = login::mechanisms(context).join(" ");
    let (server_properties, mechanisms, locales) = (properties.as_table(), mechanisms.as_bytes(), b"en_US");
    let start = Method::ConnectionStart { version_major: 0, version_minor: 9, server_properties, mechanisms, locales };
    connection.say(context, 0, start);
}

/// A method on channel 0.
pub(crate) fn handle(connection: &mut Connection, context: &mut Context, method: Method) -> Result {
    match (connection.phase, method) {
        (_, Method::ConnectionClose { .. }) => {
            connection.end(context, Ending::Linger);
            // Once the client has its answer, its acknowledgements are on disk.
            let after = durability::sync_point(context.core);
            connection.say_after(context, 0, after, Method::ConnectionCloseOk);
        }
        (Phase::AwaitingCloseOk, Method::ConnectionCloseOk) => connection.end(context, Ending::Drop),
        (Phase::AwaitingCloseOk, _) => {}
        (Phase::AwaitingStartOk, Method::ConnectionStartOk { client_properties, mechanism, response, .. }) => {
            connection.client_properties = client_properties.into();
            connection.keeps_envelopes = connection.understands("envelopes");
            let started = login::start(context, mechanism, response);
            connection.mechanism = started.map_err(|refusal| exception!(CommandInvalid, "{refusal}"))?;
            connection.phase = Phase::Authenticating;
        }
        (Phase::AwaitingTuneOk, Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }) => {
            let limits = context.core.config().limits;
            let frame_max = negotiate("frame_max", frame_max, limits.frame_max)?;
            if frame_max < LEAST_FRAME_MAX {
                fail!(
                    NotAllowed,
                    "negotiated frame_max = {frame_max} is lower than the minimum allowed value ({LEAST_FRAME_MAX})"
                );
            }
            connection.channel_max = negotiate("channel_max", channel_max, limits.channel_max)?;
            (connection.frame_max, connection.heartbeat) = (frame_max, heartbeat);
            connection.phase = Phase::AwaitingOpen;
        }
        (Phase::AwaitingOpen, Method::ConnectionOpen { virtual_host }) => {
            enter_vhost(connection, context, virtual_host)?
        }
        (Phase::Running, Method::ConnectionBlocked { .. } | Method::ConnectionUnblocked) => {}
        (Phase::Running, Method::ConnectionUpdateSecret { new_secret, .. }) => {
            login::update_secret(context, new_secret)
        }
        (_, other) if other.ids().0 == 10 => fail!(CommandInvalid, "unexpected {} at this point", other.name()),
        (_, other) => fail!(ChannelError, "{} cannot be sent on channel 0", other.name()),
    }
    Ok(())
}

pub(crate) fn logged_in(
    connection: &mut Connection,
    context: &mut Context,
    outcome: std::result::Result<Option<Arc<str>>, &str>,
) {
    match outcome {
        Ok(user) => admit(connection, context, user),
        Err(why) if connection.understands("authentication_failure_close") => {
            let mechanism = connection.mechanism;
            let refused =
                exception!(AccessRefused, "Login was refused using authentication mechanism {mechanism}: {why}");
            connection.fail(context, &refused, NO_CAUSE);
        }
        Err(_) => connection.end(context, Ending::Drop),
    }
}

pub(crate) fn secret_updated(
    connection: &mut Connection,
    context: &mut Context,
    outcome: std::result::Result<Caller, Refusal>,
) {
    match outcome {
        Ok(caller) => {
            connection.caller = Some(caller);
            connection.say(context, 0, Method::ConnectionUpdateSecretOk);
        }
        Err(refusal) => connection.fail(context, &exception!(NotAllowed, "{refusal}"), UPDATE_SECRET),
    }
}

/// `None` is the operator.
fn admit(connection: &mut Connection, context: &mut Context, user: Option<Arc<str>>) {
    (connection.user, connection.phase) = (user, Phase::AwaitingTuneOk);
    let Limits { channel_max, frame_max, heartbeat, .. } = context.core.config().limits;
    connection.say(context, 0, Method::ConnectionTune { channel_max, frame_max, heartbeat });
}

fn enter_vhost(connection: &mut Connection, context: &mut Context, vhost: &[u8]) -> Result {
    let opened = login::enter_vhost(context, vhost);
    connection.caller = Some(opened.map_err(|refusal| exception!(NotAllowed, "{refusal}"))?);
    let (user, vhost) = (connection.user(), shown(vhost));
    tracing::debug!(connection = context.transport().name(), ?user, %vhost, "opened a connection");
    connection.phase = Phase::Running;
    context.open(connection.heartbeat);
    connection.say(context, 0, Method::ConnectionOpenOk);
    Ok(())
}
