//! Splits a connection's input into frames and hands each to its channel.

use duemq_core::Caller;
use duemq_core::consuming::Outcome;
use duemq_core::publishing::{Publication, prefetch};
use duemq_session::Context;
use duemq_wire::{Frame, FrameKind, Method};

use crate::channel::{self, ChannelState};
use crate::connection::{Cause, Connection, NO_CAUSE, Phase};
use crate::exception::{Halt, Result, fail};
use crate::incoming::publish_at;
use crate::settling::{self, Tags};
use crate::{handshake, methods, publishing};

const BASIC_PUBLISH: Cause = (60, 40);

/// Handles the whole frames in `input`, and gives their length.
pub(crate) fn receive(connection: &mut Connection, context: &mut Context, input: &[u8]) -> usize {
    let (mut rest, mut caller) = (input, None);
    while !rest.is_empty() && context.may_go_on() {
        match connection.phase {
            Phase::Running if caller.is_none() => caller = connection.caller.clone(),
            Phase::Deaf => return input.len(),
            Phase::AwaitingHeader => {
                let Some((header, after)) = rest.split_first_chunk() else { break };
                rest = after;
                handshake::greet(connection, context, header);
                continue;
            }
            _ => {}
        }
        match Frame::parse(rest, connection.frame_max) {
            Ok(None) => break,
            Ok(Some(frame)) => {
                let after = &rest[frame.wire_len()..];
                if let Some(more) = handle(connection, context, caller.as_ref(), frame, after) {
                    rest = &after[more..];
                }
            }
            Err(error) => {
                connection.fail(context, &error.into(), NO_CAUSE);
                // Frames can no longer be told apart.
                connection.phase = Phase::Deaf;
            }
        }
    }
    publishing::flush_confirms(connection, context);
    let consumed = input.len() - rest.len();
    if let Some(caller) = caller.filter(|_| context.transport().waits_for_read()) {
        connection.look_ahead.go_on(context, rest, consumed, |core, unseen| {
            let (publication, length) = publish_at(unseen, connection.frame_max)?;
            Some((prefetch(core, &caller, publication), length))
        });
    }
    consumed
}

/// Gives how many bytes of the frames after it were handled with it, or `None` if it has to wait.
#[inline(always)]
fn handle(
    connection: &mut Connection,
    context: &mut Context,
    caller: Option<&Caller>,
    frame: Frame,
    after: &[u8],
) -> Option<usize> {
    let (result, cause) = match frame.kind {
        FrameKind::Method => match Method::decode(frame.payload) {
            Ok(method) => match method_frame(connection, context, caller, frame.channel, method, after) {
                Ok(more) => return Some(more),
                Err(halt) => (Err(halt), method.ids()),
            },
            Err(error) => (Err(error.into()), NO_CAUSE),
        },
        _ => (other_frame(connection, context, caller, frame), BASIC_PUBLISH),
    };
    match result {
        Ok(()) => {}
        Err(Halt::Failed(why)) if frame.channel == 0 || why.code.closes_connection() => {
            connection.fail(context, &why, cause)
        }
        Err(Halt::Failed(why)) => channel::fail(connection, context, frame.channel, &why, cause),
        Err(Halt::Wait(wait)) => {
            context.wait(wait);
            return None;
        }
        Err(Halt::Throttle) => {
            context.throttle();
            return None;
        }
    }
    Some(0)
}

#[inline(always)]
fn state_of(connection: &Connection, number: u16) -> Option<ChannelState> {
    connection.channels.get(&number).map(|channel| channel.state())
}

fn other_frame(connection: &mut Connection, context: &mut Context, caller: Option<&Caller>, frame: Frame) -> Result {
    let number = frame.channel;
    match (frame.kind, state_of(connection, number).zip(caller)) {
        (FrameKind::Heartbeat, _) if number == 0 => Ok(()),
        (_, Some((ChannelState::Closing, _))) => Ok(()),
        _ if connection.phase == Phase::AwaitingCloseOk => Ok(()),
        (FrameKind::Heartbeat, _) => fail!(UnexpectedFrame, "a heartbeat belongs on channel 0, not {number}"),
        (_, Some((ChannelState::Receiving, caller))) => publishing::add_content(connection, context, caller, frame),
        (_, Some((ChannelState::Idle, _))) => {
            fail!(UnexpectedFrame, "expected a method frame, got content without a basic.publish")
        }
        (_, None) => fail!(ChannelError, "got content on channel {number}, which is not open"),
    }
}

#[inline(always)]
fn method_frame(
    connection: &mut Connection,
    context: &mut Context,
    caller: Option<&Caller>,
    number: u16,
    method: Method,
    after: &[u8],
) -> Result<usize> {
    match (state_of(connection, number).zip(caller), method) {
        (
            Some((ChannelState::Idle, caller)),
            Method::BasicPublish { exchange, routing_key, mandatory, immediate: false },
        ) => {
            let without_content = Publication { exchange, routing_key, properties: &[], body: &[], mandatory };
            return publishing::begin(connection, context, caller, number, without_content, after);
        }
        (Some((ChannelState::Idle, _)), Method::BasicAck { delivery_tag, multiple }) => {
            settling::settle(connection, context, number, Tags::new(delivery_tag, multiple), Outcome::Acknowledge)?
        }
        (open, _) => rare_method(connection, context, open, number, method)?,
    }
    Ok(0)
}

#[inline(never)]
fn rare_method(
    connection: &mut Connection,
    context: &mut Context,
    open: Option<(ChannelState, &Caller)>,
    number: u16,
    method: Method,
) -> Result {
    let name = method.name();
    match (open, method) {
        _ if number == 0 => return handshake::handle(connection, context, method),
        _ if connection.phase == Phase::AwaitingCloseOk => {}
        _ if connection.phase != Phase::Running => fail!(ChannelError, "got {name} before the connection was open"),
        (None, Method::ChannelOpen) => return channel::open(connection, context, number),
        // Both sides closed the channel at the same time.
        (None, Method::ChannelCloseOk) => {}
        (None, _) => fail!(ChannelError, "expected 'channel.open' on channel {number}, got {name}"),
        (Some((ChannelState::Closing, _)), Method::ChannelCloseOk) => channel::remove(connection, context, number),
        (Some((ChannelState::Closing, _)), Method::ChannelClose { .. }) => {
            connection.say(context, number, Method::ChannelCloseOk)
        }
        (Some((ChannelState::Closing, _)), _) => {}
        (Some((ChannelState::Receiving, _)), _) => {
            fail!(UnexpectedFrame, "expected the content of a basic.publish, got {name}")
        }
        (Some((ChannelState::Idle, caller)), _) => return methods::handle(connection, context, caller, number, method),
    }
    Ok(())
}
