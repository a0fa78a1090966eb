//! Splits a connection's input into frames and hands each to its session.

use duemq_core::{Caller, durability};
use duemq_sections::Item;
use duemq_session::{Context, Ending, Protocol};
use duemq_wire10::{
    Attach, Begin, Close, Detach, Disposition, End, Flow, Frame, FrameKind, Open, Transfer, write_frame,
};

use crate::connection::{Connection, Phase};
use crate::fault::{Halt, Result, fail, fault};
use crate::link::Place;
use crate::publishing::Intake;
use crate::{attaching, deferred, deliveries, handshake, publishing, session, settling};

/// Handles the whole frames in `input`, and gives their length.
pub(crate) fn receive(connection: &mut Connection, context: &mut Context, input: &[u8]) -> usize {
    if !connection.deferred.is_empty() && !context.is_disk_full() {
        deferred::publish(connection, context);
    }
    let (mut rest, mut caller) = (input, None);
    while !rest.is_empty() && context.may_go_on() {
        match connection.phase {
            Phase::Running if caller.is_none() => caller = connection.caller.clone(),
            Phase::Deaf => return input.len(),
            Phase::AwaitingSaslHeader | Phase::AwaitingAmqpHeader => {
                let Some((header, after)) = rest.split_first_chunk() else { break };
                rest = after;
                handshake::greet(connection, context, header);
                continue;
            }
            _ => {}
        }
        let frame = match Frame::parse(rest, connection.frame_max) {
            Ok(None) => break,
            Ok(Some(frame)) => frame,
            Err(error) => {
                connection.fail(context, Place::default(), &fault!(Connection, "connection:framing-error", "{error}"));
                connection.phase = Phase::Deaf;
                continue;
            }
        };
        let mut place = Place { channel: frame.channel, handle: 0 };
        match handle(connection, context, caller.as_ref(), frame, &mut place) {
            Ok(()) => rest = &rest[frame.wire_len..],
            Err(Halt::Wait(wait)) => context.wait(wait),
            Err(Halt::Throttle) => context.throttle(),
            Err(Halt::Failed(fault)) => {
                rest = &rest[frame.wire_len..];
                connection.fail(context, place, &fault);
            }
        }
    }
    publishing::finish_read(connection, context);
    connection.take_notices(context);
    let consumed = input.len() - rest.len();
    if let Some(caller) = caller.filter(|_| context.transport().waits_for_read()) {
        publishing::look_ahead(connection, context, &caller, rest, consumed);
    }
    consumed
}

/// It notes in `place` which link the frame is about.
#[inline(always)]
fn handle(
    connection: &mut Connection,
    context: &mut Context,
    caller: Option<&Caller>,
    frame: Frame,
    place: &mut Place,
) -> Result {
    if frame.body.is_empty() {
        return Ok(());
    }
    let (code, fields, payload) = Item::split_described(frame.body)?;
    let is_running = connection.phase == Phase::Running && frame.kind == FrameKind::Amqp;
    let Some(caller) = caller.filter(|_| is_running) else {
        return handle_outside(connection, context, frame.kind, code, fields);
    };
    let session = connection.sessions.get_mut(&frame.channel).filter(|session| !session.is_ending);
    match (code, session) {
        (Transfer::CODE, Some(session)) => {
            let transfer = Transfer::read(fields)?;
            place.handle = transfer.handle;
            let was_confirmed = session.accepted.is_none();
            let intake = &mut Intake { scratch: &mut connection.scratch, deferred: &mut connection.deferred, caller };
            let result = publishing::transfer(session, intake, context, &transfer, payload);
            if was_confirmed && session.accepted.is_some() {
                connection.unconfirmed.push(frame.channel);
            }
            result.map(|renewal| _ = renewal.map(|request| connection.renewal.insert(*request)))
        }
        (Disposition::CODE, Some(session)) => settling::settle(session, context, &Disposition::read(fields)?, place),
        _ => handle_rare(connection, context, caller, code, fields, place),
    }
}

/// A frame before the connection is open, after the broker's close, or of the wrong layer.
fn handle_outside(
    connection: &mut Connection,
    context: &mut Context,
    kind: FrameKind,
    code: u64,
    fields: Item,
) -> Result {
    match (connection.phase, kind, code) {
        (Phase::AwaitingClose, _, Close::CODE) => connection.end(context, Ending::Flush),
        (Phase::AwaitingClose, ..) => {}
        (_, FrameKind::Sasl, _) => return handshake::handle_sasl(connection, context, code, fields),
        (Phase::AwaitingOpen, _, Open::CODE) => return handshake::open(connection, context, Open::read(fields)?),
        _ => fail!(Connection, "illegal-state", "got the performative {code:#04x} before the connection was open"),
    }
    Ok(())
}

#[inline(never)]
fn handle_rare(
    connection: &mut Connection,
    context: &mut Context,
    caller: &Caller,
    code: u64,
    fields: Item,
    place: &mut Place,
) -> Result {
    // What the core has for a link comes before any change to it.
    connection.take_notices(context);
    let number = place.channel;
    match (code, connection.sessions.get_mut(&number)) {
        _ if connection.phase != Phase::Running => {
            return handle_outside(connection, context, FrameKind::Amqp, code, fields);
        }
        // What the client sent before is not to be lost.
        (Close::CODE, _) if !connection.deferred.is_empty() => return Err(Halt::Throttle),
        (Close::CODE, _) => {
            connection.end(context, Ending::Linger);
            // Once the client has its answer, its outcomes are on disk.
            let after = durability::sync_point(context.core);
            context.writer.answer(after, |out| write_frame(out, 0, Close::default()));
        }
        (Begin::CODE, None) => return session::begin(connection, context, number, Begin::read(fields)?),
        (Open::CODE | Begin::CODE, _) => {
            fail!(Connection, "illegal-state", "a second open or begin on channel {number}")
        }
        (Attach::CODE..=End::CODE, None) => fail!(Connection, "illegal-state", "channel {number} has no session"),
        (End::CODE, Some(_)) => session::end(connection, context, number),
        (Attach::CODE..End::CODE, Some(session)) if session.is_ending => {}
        (Flow::CODE, Some(session)) => return deliveries::flow(session, context, &Flow::read(fields)?),
        (Attach::CODE, Some(session)) => {
            let attach = Attach::read(fields)?;
            place.handle = attach.handle;
            return attaching::attach(session, context, caller, &attach);
        }
        (Detach::CODE, Some(session)) => return session.detach(context, Detach::read(fields)?),
        _ => fail!(Connection, "decode-error", "unknown performative {code:#04x}"),
    }
    Ok(())
}
