//! The content frames of a publish.

use duemq_core::Core;
use duemq_core::publishing::{OwnedPublication, Publication, check_body_size};
use duemq_session::Context;
use duemq_wire::{ContentHeader, Frame, FrameKind, Method};

use crate::exception::{Result, fail};

/// The properties, the body and the length on the wire, if `input` starts with all the content in two frames.
#[inline]
pub(crate) fn whole_content(input: &[u8], channel: u16, frame_max: u32) -> Option<(&[u8], &[u8], usize)> {
    let next = |input, kind| {
        Frame::parse(input, frame_max).ok()?.filter(|frame| (frame.kind, frame.channel) == (kind, channel))
    };
    let first = next(input, FrameKind::Header)?;
    let header = ContentHeader::parse(first.payload).ok()?;
    if header.body_size == 0 {
        return Some((header.properties, &[], first.wire_len()));
    }
    let body = next(&input[first.wire_len()..], FrameKind::Body)
        .filter(|body| body.payload.len() as u64 == header.body_size)?;
    Some((header.properties, body.payload, first.wire_len() + body.wire_len()))
}

/// The whole publish at the start of `input`, and its length.
pub(crate) fn publish_at(input: &[u8], frame_max: u32) -> Option<(Publication<'_>, usize)> {
    let frame = Frame::parse(input, frame_max).ok()?.filter(|frame| frame.kind == FrameKind::Method)?;
    let Method::BasicPublish { exchange, routing_key, mandatory, .. } = Method::decode(frame.payload).ok()? else {
        return None;
    };
    let (properties, body, length) = whole_content(&input[frame.wire_len()..], frame.channel, frame_max)?;
    Some((Publication { exchange, routing_key, properties, body, mandatory }, frame.wire_len() + length))
}

/// A publication whose content frames are still coming.
pub(crate) struct Incoming {
    so_far: OwnedPublication,
    /// `None` until the header frame has come.
    body_size: Option<u64>,
    /// The size of a used buffer that it has for its body.
    borrowed_bytes: usize,
}

impl Incoming {
    pub fn new(without_content: Publication) -> Self {
        Self { so_far: without_content.to_owned(), body_size: None, borrowed_bytes: 0 }
    }

    pub fn publication(&self) -> Publication<'_> {
        self.so_far.borrow()
    }

    pub fn memory(&self) -> u64 {
        self.publication().memory() + self.borrowed_bytes.saturating_sub(self.so_far.body.len()) as u64
    }

    /// Returns whether the content is whole now.
    pub fn add(&mut self, context: &Context, frame: Frame) -> Result<bool> {
        let body = &mut self.so_far.body;
        match (frame.kind, self.body_size) {
            (FrameKind::Header, None) => {
                let header = ContentHeader::parse(frame.payload)?;
                check_body_size(context.core, header.body_size)?;
                self.so_far.properties = header.properties.into();
                self.body_size = Some(header.body_size);
                if context.has_pending_to_spare(header.body_size) {
                    *body = context.core.large_buffers().take(header.body_size as usize);
                    self.borrowed_bytes = body.capacity();
                }
            }
            (FrameKind::Body, Some(size)) if (body.len() + frame.payload.len()) as u64 > size => {
                fail!(FrameError, "the body frames are longer than the {size} bytes that the content header announced")
            }
            (FrameKind::Body, Some(size)) => {
                // It grows with what has come, since announcing a body costs a client nothing.
                let needed = body.len() + frame.payload.len();
                if body.capacity() < needed {
                    body.reserve_exact((4 * needed).min(size as usize) - body.len());
                }
                body.extend_from_slice(frame.payload);
            }
            (_, None) => fail!(UnexpectedFrame, "expected a content header after basic.publish, got a body frame"),
            (_, Some(_)) => fail!(UnexpectedFrame, "expected a body frame, got a second content header"),
        }
        Ok(self.body_size == Some(body.len() as u64))
    }

    /// Once it is published or refused.
    pub fn end(self, core: &Core) {
        core.large_buffers().give_back(self.so_far.body);
    }

    /// Undoes [`Self::add`], for a frame that will be passed in again.
    pub fn take_back(&mut self, frame: Frame) {
        match frame.kind {
            FrameKind::Header => (self.so_far.properties, self.body_size) = (Vec::new(), None),
            _ => self.so_far.body.truncate(self.so_far.body.len() - frame.payload.len()),
        }
    }
}
