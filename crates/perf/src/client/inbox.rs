//! The read buffer of a connection.

use std::io::{self, Read};

use duemq_wire::{FRAME_OVERHEAD, Frame, WireError};

/// The largest frame that the generator agrees to.
pub const FRAME_MAX: u32 = 131_072;

const FIRST_SIZE: usize = 2_048;
const FULL_SIZE: usize = FRAME_MAX as usize + FRAME_OVERHEAD;

/// Starts small and grows with use, so that thousands of idle connections cost little.
pub struct Inbox {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

impl Inbox {
    pub fn new() -> Self {
        Self { bytes: vec![0; FIRST_SIZE], start: 0, end: 0 }
    }

    /// Reads once. Call it only when no whole frame is left.
    pub fn fill(&mut self, mut source: impl Read) -> io::Result<()> {
        if self.is_full() {
            self.bytes.resize((self.bytes.len() * 4).min(FULL_SIZE), 0);
        }
        self.bytes.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        match source.read(&mut self.bytes[self.end..])? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the broker hung up")),
            read => {
                self.end += read;
                Ok(())
            }
        }
    }

    /// Whether the last read used all the room, so that more may be waiting.
    pub fn is_full(&self) -> bool {
        self.end == self.bytes.len()
    }

    /// Passes a protocol header of AMQP 1.0, which is not a frame, and gives it.
    pub fn next_header(&mut self) -> Option<[u8; 8]> {
        self.bytes[self.start..self.end].first_chunk().copied().inspect(|_| self.start += 8)
    }

    #[inline]
    pub fn next_session_frame(&mut self) -> Result<Option<duemq_wire10::Frame<'_>>, duemq_wire10::FrameError> {
        let frame = duemq_wire10::Frame::parse(&self.bytes[self.start..self.end], FRAME_MAX)?;
        self.start += frame.map_or(0, |frame| frame.wire_len);
        Ok(frame)
    }

    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, WireError> {
        let frame = Frame::parse(&self.bytes[self.start..self.end], FRAME_MAX)?;
        self.start += frame.map_or(0, |frame| frame.wire_len());
        Ok(frame)
    }
}
