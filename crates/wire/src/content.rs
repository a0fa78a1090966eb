//! The content of a message: its header frame and its body frames.

use duemq_fields::{Reader, Writer};

use crate::frame::{END, head, write_frame};
use crate::{FRAME_OVERHEAD, FrameKind, WireError};

const BASIC_CLASS: u16 = 60;

/// The payload of a header frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub body_size: u64,
    /// Raw and not yet validated: see [`Properties::parse`](crate::Properties::parse).
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    /// Parses the payload of a header frame.
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, WireError> {
        let mut reader = Reader::new(payload, "a content header");
        let (class, _weight, body_size) = (reader.short()?, reader.short()?, reader.longlong()?);
        if class != BASIC_CLASS {
            return Err(WireError::BadContentClass(class));
        }
        Ok(Self { body_size, properties: reader.rest() })
    }
}

/// Appends a header frame with the raw `properties`, then `body` in frames of at most `frame_max` bytes (0: no limit).
///
/// The protocol has no way to split a header frame, so that one can be longer than `frame_max`.
#[inline]
pub fn write_content(out: &mut Vec<u8>, channel: u16, properties: &[u8], body: &[u8], frame_max: u32) {
    write_content_with(
        out,
        |out| out,
        |out, payload| out.extend_from_slice(payload),
        channel,
        properties,
        body,
        frame_max,
    );
}

/// Like [`write_content`], for an output that has another way to `append` a part of the body. The rest goes to its `end`.
#[inline]
pub fn write_content_with<O>(
    out: &mut O,
    end: fn(&mut O) -> &mut Vec<u8>,
    append: impl Fn(&mut O, &[u8]),
    channel: u16,
    properties: &[u8],
    body: &[u8],
    frame_max: u32,
) {
    write_frame(end(out), FrameKind::Header, channel, |out| {
        Writer::new(out).long(u32::from(BASIC_CLASS) << 16).longlong(body.len() as u64).raw(properties);
    });
    let frame_max = if frame_max == 0 { u32::MAX } else { frame_max };
    for payload in body.chunks((frame_max as usize).saturating_sub(FRAME_OVERHEAD).max(1)) {
        end(out).extend_from_slice(&head(FrameKind::Body, channel, payload.len() as u32));
        append(out, payload);
        end(out).push(END);
    }
}
