//! What a connection has to send. Bytes that vouch for a batch stand behind a gate until it is committed.

use std::collections::VecDeque;

use duemq_store::BatchIndex;

/// An idle connection keeps a buffer of this size.
const KEPT_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct Output {
    bytes: Vec<u8>,
    sent: usize,
    /// The most that it held since it was last asked to shrink.
    fullest: usize,
    /// From each offset on, nothing may be sent before that batch is committed. Both rise.
    gates: VecDeque<(usize, BatchIndex)>,
    /// Bytes of answers to the client's own requests, since it last took everything.
    pub answer_bytes: usize,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - self.sent
    }

    /// Deliveries do not count here: a client may well write without reading until it has finished.
    #[inline]
    pub fn has_too_many_answers(&self, limit: usize) -> bool {
        self.answer_bytes.min(self.len()) >= 4 * limit
    }

    /// The buffer to append to. What is appended goes out once `after` is committed.
    #[inline]
    pub fn buffer(&mut self, after: BatchIndex) -> &mut Vec<u8> {
        if after > self.gates.back().map_or(BatchIndex::default(), |(_, batch)| *batch) {
            self.gates.push_back((self.bytes.len(), after));
        }
        &mut self.bytes
    }

    /// Returns whether a gate is left.
    pub fn open_gates(&mut self, committed: BatchIndex) -> bool {
        while self.gates.pop_front_if(|(_, batch)| *batch <= committed).is_some() {}
        !self.gates.is_empty()
    }

    pub fn sendable(&self) -> &[u8] {
        &self.bytes[self.sent..self.gates.front().map_or(self.bytes.len(), |(offset, _)| *offset)]
    }

    pub fn advance(&mut self, count: usize) {
        self.sent += count;
        self.fullest = self.fullest.max(self.bytes.len());
        if self.sent >= self.len() {
            let sent = std::mem::take(&mut self.sent);
            self.bytes.drain(..sent);
            self.gates.iter_mut().for_each(|(offset, _)| *offset -= sent);
        }
        if self.bytes.is_empty() {
            self.answer_bytes = 0;
        }
    }

    /// Whether most of its buffer is unused.
    pub fn is_oversized(&self) -> bool {
        self.bytes.capacity() > KEPT_BYTES.max(4 * self.bytes.len())
    }

    /// Whether much of its buffer was in use since this was last asked.
    pub fn was_busy(&mut self) -> bool {
        4 * std::mem::take(&mut self.fullest) >= self.bytes.capacity().max(1)
    }

    pub fn shrink(&mut self) {
        if self.is_oversized() {
            self.bytes.shrink_to_fit();
        }
    }
}
