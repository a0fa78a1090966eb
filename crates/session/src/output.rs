//! What a connection has to send. Bytes that vouch for a batch stand behind a gate until it is committed.

use std::collections::VecDeque;

use duemq_store::{BatchIndex, Rope};

/// An idle connection keeps a buffer of this size.
const KEPT_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct Output {
    bytes: Rope,
    /// Since the connection began.
    sent: u64,
    /// The most that its buffer held since it was last asked to shrink.
    fullest: usize,
    /// From each offset in the stream on, nothing may be sent before that batch is committed. Both rise.
    gates: VecDeque<(u64, BatchIndex)>,
    /// Bytes of answers to the client's own requests, since it last took everything.
    pub answer_bytes: usize,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Deliveries do not count here: a client may well write without reading until it has finished.
    #[inline]
    pub fn has_too_many_answers(&self, limit: usize) -> bool {
        self.answer_bytes.min(self.len()) >= 4 * limit
    }

    /// The buffer to append to. What is appended goes out once `after` is committed.
    #[inline]
    pub fn buffer(&mut self, after: BatchIndex) -> &mut Rope {
        if after > self.gates.back().map_or(BatchIndex::default(), |(_, batch)| *batch) {
            self.gates.push_back((self.sent + self.len() as u64, after));
        }
        &mut self.bytes
    }

    /// Returns whether a gate is left.
    pub fn open_gates(&mut self, committed: BatchIndex) -> bool {
        while self.gates.pop_front_if(|(_, batch)| *batch <= committed).is_some() {}
        !self.gates.is_empty()
    }

    /// The pieces before the first gate. None is empty.
    pub fn sendable(&self) -> impl Iterator<Item = &[u8]> {
        let mut left = self.gates.front().map_or(self.len(), |(offset, _)| (offset - self.sent) as usize);
        self.bytes.pieces().map_while(move |piece| {
            let piece = &piece[..left.min(piece.len())];
            left -= piece.len();
            (!piece.is_empty()).then_some(piece)
        })
    }

    pub fn advance(&mut self, count: usize) {
        self.sent += count as u64;
        self.fullest = self.fullest.max(self.bytes.fill().0);
        self.bytes.advance(count);
        if self.bytes.is_empty() {
            self.answer_bytes = 0;
        }
    }

    /// Whether most of its buffer is unused.
    pub fn is_oversized(&self) -> bool {
        let (used, capacity) = self.bytes.fill();
        capacity > KEPT_BYTES.max(4 * used)
    }

    /// Whether much of its buffer was in use since this was last asked.
    pub fn was_busy(&mut self) -> bool {
        4 * std::mem::take(&mut self.fullest) >= self.bytes.fill().1.max(1)
    }

    pub fn shrink(&mut self) {
        if self.is_oversized() {
            self.bytes.shrink();
        }
    }
}
