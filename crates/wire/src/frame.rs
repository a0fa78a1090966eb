//! Frames: the envelope around everything on a connection.

use crate::WireError;

/// The first bytes that a client sends.
pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";

/// A whole heartbeat frame.
pub const HEARTBEAT: [u8; 8] = [FrameKind::Heartbeat as u8, 0, 0, 0, 0, 0, 0, END];

/// The bytes of a frame around its payload.
pub const FRAME_OVERHEAD: usize = HEAD_LEN + 1;

const HEAD_LEN: usize = 7;
pub(crate) const END: u8 = 0xCE;

/// What a frame carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

/// One frame, borrowed from a read buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Parses the frame at the start of `buf`, or returns `None` if more bytes are needed.
    ///
    /// A frame that is too large is refused from its head alone, so nobody has to buffer it. A `frame_max` of 0 means
    /// no limit. Some clients forget that `frame_max` includes the envelope, so, as in RabbitMQ, a payload may be
    /// `frame_max` bytes long: a read buffer needs room for `frame_max + FRAME_OVERHEAD`.
    #[inline]
    pub fn parse(buf: &'a [u8], frame_max: u32) -> Result<Option<Self>, WireError> {
        let Some((&[kind, c0, c1, s0, s1, s2, s3], rest)) = buf.split_first_chunk::<HEAD_LEN>() else {
            return Ok(None);
        };
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(WireError::UnknownFrameKind(other)),
        };
        let size = u32::from_be_bytes([s0, s1, s2, s3]);
        if size > frame_max && frame_max != 0 {
            return Err(WireError::FrameTooLarge { size, frame_max });
        }
        match rest.split_at_checked(size as usize) {
            Some((payload, [END, ..])) => Ok(Some(Self { kind, channel: u16::from_be_bytes([c0, c1]), payload })),
            Some((_, [other, ..])) => Err(WireError::BadFrameEnd(*other)),
            _ => Ok(None),
        }
    }

    /// The bytes that this frame takes on the wire.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.payload.len() + FRAME_OVERHEAD
    }

    /// Appends this frame to `out`.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        write_frame(out, self.kind, self.channel, |out| out.extend_from_slice(self.payload));
    }
}

#[inline]
pub(crate) fn head(kind: FrameKind, channel: u16, size: u32) -> [u8; HEAD_LEN] {
    let ([c0, c1], [s0, s1, s2, s3]) = (channel.to_be_bytes(), size.to_be_bytes());
    [kind as u8, c0, c1, s0, s1, s2, s3]
}

/// Appends a frame around whatever `payload` appends.
#[inline]
pub(crate) fn write_frame(out: &mut Vec<u8>, kind: FrameKind, channel: u16, payload: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&head(kind, channel, 0));
    let start = out.len();
    payload(out);
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
    out.push(END);
}
