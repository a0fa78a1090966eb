//! Protocol headers and frames.

use duemq_sections::{Encode, Encoder};

pub const SASL_HEADER: [u8; 8] = *b"AMQP\x03\x01\x00\x00";
pub const AMQP_HEADER: [u8; 8] = *b"AMQP\x00\x01\x00\x00";
/// A frame without a body.
pub const HEARTBEAT: [u8; 8] = [0, 0, 0, 8, 2, 0, 0, 0];
/// Every peer takes frames of this size.
pub const LEAST_FRAME_MAX: u32 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Amqp = 0,
    Sasl = 1,
}

/// After one of these, frames can no longer be told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {size} bytes is larger than the max-frame-size of {most}")]
    TooLarge { size: u32, most: u32 },
    #[error("a frame of {size} bytes cannot have a data offset of {offset}")]
    BadOffset { size: u32, offset: u8 },
    #[error("unknown frame type {0}")]
    UnknownKind(u8),
}

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    /// A performative and any payload, or nothing.
    pub body: &'a [u8],
    pub wire_len: usize,
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input`, if it is whole.
    #[inline(always)]
    pub fn parse(input: &'a [u8], most: u32) -> Result<Option<Self>, FrameError> {
        let Some(&[a, b, c, d, offset, kind, high, low]) = input.first_chunk() else { return Ok(None) };
        let (size, channel) = (u32::from_be_bytes([a, b, c, d]), u16::from_be_bytes([high, low]));
        let kind = match kind {
            _ if size > most => return Err(FrameError::TooLarge { size, most }),
            _ if offset < 2 || 4 * u32::from(offset) > size => return Err(FrameError::BadOffset { size, offset }),
            0 => FrameKind::Amqp,
            1 => FrameKind::Sasl,
            other => return Err(FrameError::UnknownKind(other)),
        };
        let wire_len = size as usize;
        Ok(input.get(4 * usize::from(offset)..wire_len).map(|body| Self { kind, channel, body, wire_len }))
    }
}

/// Starts a frame that a payload may follow. Gives its place, for [`end_frame`].
#[inline(always)]
pub fn begin_frame(out: &mut Vec<u8>, channel: u16, performative: impl Encode) -> usize {
    let (start, [high, low]) = (out.len(), channel.to_be_bytes());
    out.extend_from_slice(&[0, 0, 0, 0, 2, FrameKind::Amqp as u8, high, low]);
    Encoder::new(out).put(performative);
    start
}

#[inline(always)]
pub fn end_frame(out: &mut [u8], start: usize) {
    let size = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

#[inline]
pub fn write_frame(out: &mut Vec<u8>, channel: u16, performative: impl Encode) {
    let start = begin_frame(out, channel, performative);
    end_frame(out, start);
}

pub fn write_sasl_frame(out: &mut Vec<u8>, performative: impl Encode) {
    let start = begin_frame(out, 0, performative);
    out[start + 5] = FrameKind::Sasl as u8;
    end_frame(out, start);
}
