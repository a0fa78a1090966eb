//! What time and the disk do to a connection: heartbeats, time limits, and the end of a pause.

use duemq_core::Moment;

use crate::context::Context;
use crate::login;
use crate::protocol::Protocol;
use crate::transport::{Ending, Pause, Stage};

/// Ticks are counted, not time, so that a pause of the broker drops nobody.
const MOST_SILENT_HEARTBEATS: u64 = 2;

/// Acts on the connection's earliest timer, which is due.
pub(crate) fn wake(protocol: &mut impl Protocol, context: &mut Context) {
    let (now, transport) = (context.now(), context.transport());
    match transport.pause {
        _ if transport.token_ends <= now => login::expire(protocol, context),
        Some(Pause::Paced(until)) if until <= now => context.writer.resume(),
        _ if transport.next_tick <= now => tick(protocol, context),
        _ => context.writer.transport.next_timeout = protocol.check_timeouts(context).unwrap_or(Moment::NEVER),
    }
}

fn tick(protocol: &mut impl Protocol, context: &mut Context) {
    let (now, transport) = (context.now(), &mut *context.writer.transport);
    let Stage::Open { heartbeat_seconds, tick } = transport.stage else {
        if !transport.is_ending() {
            tracing::info!(connection = transport.name(), "closing a connection: its handshake took too long");
        }
        return context.end(Ending::Drop);
    };
    // What a client sends while the broker holds it back is not read, so its silence means nothing.
    transport.silent_ticks +=
        u32::from(heartbeat_seconds > 0 && matches!(transport.pause, None | Some(Pause::Answers)));
    let silent_ms = u64::from(transport.silent_ticks) * tick.map_or(0, |tick| tick.0);
    if silent_ms > MOST_SILENT_HEARTBEATS * 1000 * u64::from(heartbeat_seconds) {
        let connection = transport.name();
        tracing::warn!(connection, "closing a connection: missed heartbeats, timeout {heartbeat_seconds} s");
        return context.end(Ending::Drop);
    }
    transport.schedule_heartbeat(now);
    if !std::mem::take(&mut transport.has_sent) && transport.output.len() == 0 {
        protocol.send_heartbeat(context);
    }
}

/// Messages are welcome again.
pub(crate) fn unthrottle(protocol: &mut impl Protocol, context: &mut Context) {
    match context.transport().pause {
        Some(Pause::Blocked) => protocol.set_blocked(context, false),
        Some(Pause::Throttled) => {}
        _ => return,
    }
    context.writer.resume();
}

/// The disk is nearly full. Returns whether the client knew that already.
pub(crate) fn block(protocol: &mut impl Protocol, context: &mut Context) -> bool {
    let pause = context.transport().pause;
    if pause == Some(Pause::Throttled) {
        context.writer.transport.pause = Some(Pause::Blocked);
        protocol.set_blocked(context, true);
    }
    pause == Some(Pause::Blocked)
}

pub(crate) fn end_pause(context: &mut Context, pause: Pause) {
    if context.transport().pause == Some(pause) {
        context.writer.resume();
    }
}
