//! What a connection has to send. Frames that vouch for a batch stand behind a gate until it is committed.

use std::collections::VecDeque;

use duemq_store::BatchIndex;
use duemq_wire::Method;

use super::connection::{Connection, Pause, Phase};
use super::{Event, Sessions};
use crate::broker::Broker;
use crate::ids::{ChannelId, ConnectionId};
use crate::time::Span;

/// A connection gets no more deliveries while it has this much to send.
const BUFFER_BYTES: usize = 1 << 20;
/// Once all connections together have this much to send, each gets only a small buffer.
const TOTAL_BUFFER_BYTES: usize = 48 << 20;
const SMALL_BUFFER_BYTES: usize = 4 << 10;
/// How long a client that has its `connection.close-ok` is given to close the socket.
const LINGER: Span = Span::SECOND;

#[derive(Default)]
pub(super) struct Output {
    bytes: Vec<u8>,
    sent: usize,
    /// From each offset on, nothing may be sent before that batch is committed. Both rise.
    gates: VecDeque<(usize, BatchIndex)>,
    /// How much of it is in `Sessions::output_bytes`.
    counted: usize,
    /// Bytes of answers to the client's own requests, since it last took everything.
    pub answer_bytes: usize,
    is_touched: bool,
    is_gated: bool,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - self.sent
    }

    /// `total` is what all connections have to send.
    #[inline]
    pub fn is_congested(&self, total: usize) -> bool {
        self.len() >= Self::limit(total)
    }

    /// Deliveries do not count here: a client may well write without reading until it has finished.
    #[inline]
    pub fn has_too_many_answers(&self, total: usize) -> bool {
        self.answer_bytes.min(self.len()) >= 4 * Self::limit(total)
    }

    #[inline]
    fn limit(total: usize) -> usize {
        if total < TOTAL_BUFFER_BYTES { BUFFER_BYTES } else { SMALL_BUFFER_BYTES }
    }

    fn sendable(&self) -> &[u8] {
        &self.bytes[self.sent..self.gates.front().map_or(self.bytes.len(), |(offset, _)| *offset)]
    }

    fn advance(&mut self, count: usize) {
        self.sent += count;
        if self.sent >= self.len() {
            let sent = std::mem::take(&mut self.sent);
            self.bytes.drain(..sent);
            self.gates.iter_mut().for_each(|(offset, _)| *offset -= sent);
        }
        if self.bytes.is_empty() {
            self.answer_bytes = 0;
        }
    }

    fn recount(&mut self, total: &mut usize) {
        *total = *total + self.len() - self.counted;
        self.counted = self.len();
    }

    pub fn forget(self, total: &mut usize) {
        *total -= self.counted;
    }
}

impl Connection {
    /// The buffer to append frames to. They go out once `after` is committed.
    #[inline]
    pub(super) fn buffer(&mut self, after: BatchIndex, touched: &mut VecDeque<ConnectionId>) -> &mut Vec<u8> {
        let output = &mut self.output;
        if after > output.gates.back().map_or(BatchIndex::default(), |(_, batch)| *batch) {
            output.gates.push_back((output.bytes.len(), after));
        }
        if !std::mem::replace(&mut output.is_touched, true) {
            touched.push_back(self.id);
        }
        &mut output.bytes
    }
}

impl Sessions {
    /// To be called when a batch was committed.
    pub fn open_gates(&mut self) {
        for id in self.gated.drain(..) {
            if let Some(connection) = self.connections.get_mut(&id) {
                connection.output.is_gated = false;
                connection.buffer(BatchIndex::default(), &mut self.touched);
            }
        }
    }

    pub fn shrink_buffers(&mut self) {
        for output in self.connections.values_mut().map(|connection| &mut connection.output) {
            if output.bytes.is_empty() && output.bytes.capacity() > SMALL_BUFFER_BYTES {
                output.bytes = Vec::new();
            }
        }
    }
}

impl Broker {
    /// Appends frames for the client, to go out once `after` is committed.
    #[inline]
    pub(super) fn answer(&mut self, id: ConnectionId, after: BatchIndex, write: impl FnOnce(&mut Vec<u8>, u32)) {
        self.store.journal.demand(after);
        let connection = self.sessions.connections.get_mut(&id).expect("the connection exists");
        let (before, frame_max) = (connection.output.len(), connection.frame_max);
        write(connection.buffer(after, &mut self.sessions.touched), frame_max);
        connection.output.answer_bytes += connection.output.len() - before;
    }

    pub(super) fn say_after(&mut self, channel: ChannelId, after: BatchIndex, method: Method) {
        self.answer(channel.connection, after, |out, _| method.write_frame(channel.number, out));
    }

    pub(super) fn say(&mut self, channel: ChannelId, method: Method) {
        self.say_after(channel, BatchIndex::default(), method);
    }

    pub(super) fn poll_output(&mut self) -> Option<ConnectionId> {
        let committed = self.store.journal.committed();
        while let Some(id) = self.sessions.touched.pop_front() {
            let Some(connection) = self.sessions.connections.get_mut(&id) else { continue };
            let output = &mut connection.output;
            output.is_touched = false;
            output.recount(&mut self.sessions.output_bytes);
            while output.gates.pop_front_if(|(_, batch)| *batch <= committed).is_some() {}
            if !output.gates.is_empty() && !std::mem::replace(&mut output.is_gated, true) {
                self.sessions.gated.push(id);
            }
            if !output.sendable().is_empty() {
                return Some(id);
            }
        }
        None
    }

    /// The bytes that may be written to a connection's socket now.
    pub fn output(&self, id: ConnectionId) -> &[u8] {
        self.sessions.connections.get(&id).map_or(&[], |connection| connection.output.sendable())
    }

    /// Says how much of [`Self::output`] was written.
    pub fn sent(&mut self, id: ConnectionId, count: usize) {
        let Some(connection) = self.sessions.connections.get_mut(&id) else { return };
        connection.output.advance(count);
        connection.output.recount(&mut self.sessions.output_bytes);
        connection.bytes_sent += count as u64;
        connection.liveness.has_sent = true;
        let total = self.sessions.output_bytes;
        match connection.phase {
            _ if connection.output.len() > 0 => {}
            // A client that sees the end of the stream before it has handled `close-ok` takes that for a failure.
            Phase::Closed if !self.upkeep.stopping => return self.tick_after(id, Some(LINGER)),
            Phase::Closed | Phase::Finished => return self.drop_connection(id),
            _ => {}
        }
        if connection.pause == Some(Pause::Answers) {
            // It is not read from, so that it reads is the only sign of life.
            connection.liveness.silent_ticks = 0;
            if !connection.output.has_too_many_answers(total) {
                connection.pause = None;
                self.sessions.events.push_back(Event::Resume(id));
            }
        }
        if !connection.output.is_congested(total) {
            let stalled = std::mem::take(&mut connection.stalled);
            self.resume_rivals(stalled);
        }
    }
}
