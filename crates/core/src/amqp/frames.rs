//! Splits a connection's input into frames and hands each to its channel.

use duemq_wire::{Frame, FrameKind, Method};

use super::channel::ChannelState;
use super::connection::{Pause, Phase};
use super::publishing::whole_content;
use crate::broker::{Broker, Caller, Publication};
use crate::ids::{ChannelId, ConnectionId};
use crate::refusal::{Refusal, Result, refusal, refuse};

const BASIC_PUBLISH: (u16, u16) = (60, 40);

#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// The rest is to be passed in again, ahead of what comes later.
    pub consumed: usize,
    /// If so, read nothing until [`super::Event::Resume`].
    pub paused: bool,
}

/// What became of a frame.
enum Step {
    /// It was handled, with this many bytes of the frames after it.
    Done(usize),
    /// It has to wait for the disk.
    Wait,
}

/// A refusal, and the method that caused it.
struct Failure(Refusal, (u16, u16));

impl Broker {
    /// Handles the whole frames in what a client sent.
    pub fn receive(&mut self, id: ConnectionId, input: &[u8]) -> Received {
        let Some(connection) = self.sessions.connections.get_mut(&id) else {
            return Received { consumed: input.len(), paused: false };
        };
        connection.liveness.silent_ticks = 0;
        let (mut caller, mut was_running) = (connection.caller.clone(), connection.phase == Phase::Running);
        self.start_booking();
        let mut rest = input;
        while let Some(connection) = self.sessions.connections.get_mut(&id).filter(|it| it.pause.is_none()) {
            match connection.phase {
                Phase::Running if connection.output.has_too_many_answers(self.sessions.output_bytes) => {
                    connection.pause = Some(Pause::Answers);
                    break;
                }
                Phase::Running if !was_running => (caller, was_running) = (connection.caller.clone(), true),
                Phase::Unreadable | Phase::Closed | Phase::Finished => rest = &[],
                Phase::AwaitingHeader => {
                    let Some((header, after)) = rest.split_first_chunk() else { break };
                    rest = after;
                    self.greet(id, header);
                    continue;
                }
                _ => {}
            }
            match Frame::parse(rest, connection.frame_max) {
                Ok(None) => break,
                Ok(Some(frame)) => {
                    let after = &rest[frame.wire_len()..];
                    match self.frame(&caller, ChannelId { connection: id, number: frame.channel }, frame, after) {
                        Step::Done(more) => rest = &after[more..],
                        Step::Wait => self.throttle(id),
                    }
                }
                Err(error) => {
                    self.close_connection(id, &error.into());
                    self.sessions.connection(id).phase = Phase::Unreadable;
                }
            }
        }
        let consumed = input.len() - rest.len();
        let Some(connection) = self.sessions.connections.get_mut(&id) else {
            return Received { consumed, paused: false };
        };
        connection.bytes_received += consumed as u64;
        let paused = connection.pause.is_some();
        self.flush_confirms(id);
        Received { consumed, paused }
    }

    #[inline(always)]
    fn frame(&mut self, caller: &Caller, channel: ChannelId, frame: Frame, after: &[u8]) -> Step {
        self.try_frame(caller, channel, frame, after).unwrap_or_else(|Failure(refusal, ids)| {
            if channel.number == 0 || refusal.code.closes_connection() {
                self.fail_connection(channel.connection, &refusal, ids);
            } else {
                self.fail_channel(channel, &refusal, ids);
            }
            Step::Done(0)
        })
    }

    #[inline(always)]
    fn try_frame(
        &mut self,
        caller: &Caller,
        id: ChannelId,
        frame: Frame,
        after: &[u8],
    ) -> std::result::Result<Step, Failure> {
        let connection = self.sessions.connection(id.connection);
        let (phase, frame_max) = (connection.phase, connection.frame_max);
        let state = connection.channels.get(&id.number).map(|channel| channel.state());
        if frame.kind != FrameKind::Method {
            return match (frame.kind, state) {
                (FrameKind::Heartbeat, _) if id.number == 0 => Ok(()),
                (_, Some(ChannelState::Closing)) => Ok(()),
                _ if phase == Phase::AwaitingCloseOk => Ok(()),
                (FrameKind::Heartbeat, _) => {
                    Err(refusal!(UnexpectedFrame, "a heartbeat belongs on channel 0, not {}", id.number))
                }
                (_, Some(ChannelState::Receiving)) => self.content_frame(caller, id, frame),
                (_, Some(ChannelState::Idle)) => {
                    Err(refusal!(UnexpectedFrame, "expected a method frame, got content without a basic.publish"))
                }
                (_, None) => Err(refusal!(ChannelError, "got content on channel {}, which is not open", id.number)),
            }
            .map(|()| Step::Done(0))
            .map_err(|refusal| Failure(refusal, BASIC_PUBLISH));
        }
        let method = Method::decode(frame.payload).map_err(|error| Failure(error.into(), (0, 0)))?;
        let done = |result: Result<()>| result.map(|()| Step::Done(0));
        match (state, method) {
            (Some(ChannelState::Idle), Method::BasicPublish { .. } | Method::TxCommit)
                if self.must_wait(id, &method) =>
            {
                Ok(Step::Wait)
            }
            (Some(ChannelState::Idle), Method::BasicPublish { exchange, routing_key, mandatory, immediate: false }) => {
                // Nearly always the content follows at once, and then it is used where it lies.
                match whole_content(after, id.number, frame_max) {
                    Some((properties, body, length)) => {
                        let publication = Publication { exchange, routing_key, properties, body, mandatory };
                        self.accept_publication(caller, id, publication).map(|()| Step::Done(length))
                    }
                    None => done(self.await_content(id, exchange, routing_key, mandatory)),
                }
            }
            (Some(ChannelState::Idle), Method::BasicAck { delivery_tag, multiple }) => {
                done(self.settle_tags(id, delivery_tag, multiple, crate::Verdict::Acknowledge))
            }
            _ => done(self.other_method(caller, id, phase, state, method)),
        }
        .map_err(|refusal| Failure(refusal, method.ids()))
    }

    /// A commit of acknowledgements alone frees the disk, so it never waits.
    #[inline]
    fn must_wait(&mut self, id: ChannelId, method: &Method) -> bool {
        !self.may_publish() && (*method != Method::TxCommit || self.sessions.channel(id).has_uncommitted_publishes())
    }

    #[inline(never)]
    fn other_method(
        &mut self,
        caller: &Caller,
        id: ChannelId,
        phase: Phase,
        state: Option<ChannelState>,
        method: Method,
    ) -> Result<()> {
        match (state, method) {
            _ if id.number == 0 => return self.connection_method(id.connection, method),
            _ if phase == Phase::AwaitingCloseOk => {}
            _ if phase != Phase::Running => {
                refuse!(ChannelError, "got {} before the connection was open", method.name())
            }
            (None, Method::ChannelOpen) => return self.open_channel(id),
            // Both sides closed the channel at the same time.
            (None, Method::ChannelCloseOk) => {}
            (None, _) => {
                refuse!(ChannelError, "expected 'channel.open' on channel {}, got {}", id.number, method.name())
            }
            (Some(ChannelState::Closing), Method::ChannelCloseOk) => self.remove_channel(id),
            (Some(ChannelState::Closing), Method::ChannelClose { .. }) => self.say(id, Method::ChannelCloseOk),
            (Some(ChannelState::Closing), _) => {}
            (Some(ChannelState::Receiving), _) => {
                refuse!(UnexpectedFrame, "expected the content of a basic.publish, got {}", method.name())
            }
            (Some(ChannelState::Idle), _) => return self.channel_method(caller, id, method),
        }
        Ok(())
    }
}
