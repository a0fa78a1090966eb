//! The content frames of a publish.

use bytes::Bytes;
use duemq_core::Message;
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

/// A publication whose content frames are still coming. It is gathered in the form in which it is likely to be stored.
pub(crate) struct Incoming {
    without_content: OwnedPublication,
    content: Content,
}

enum Content {
    Awaited,
    Partial {
        stored: Vec<u8>,
        body_size: usize,
        missing: usize,
    },
    /// If it has to wait, its last frame is passed in again.
    Whole(Bytes),
}

impl Incoming {
    pub fn new(without_content: Publication) -> Self {
        Self { without_content: without_content.to_owned(), content: Content::Awaited }
    }

    /// For the bytes that [`Self::add`] has given.
    pub fn publication<'a>(&'a self, stored: &'a [u8]) -> Publication<'a> {
        let Message { properties, body, .. } = Message::decode(stored);
        Publication { properties, body, ..self.without_content.borrow() }
    }

    pub fn memory(&self) -> u64 {
        let content = match &self.content {
            Content::Awaited => 0,
            Content::Partial { stored, .. } => stored.capacity(),
            Content::Whole(stored) => stored.len(),
        };
        self.without_content.borrow().memory() + content as u64
    }

    /// Gives the stored form once the content is whole.
    pub fn add(&mut self, context: &Context, frame: Frame) -> Result<Option<Bytes>> {
        match (frame.kind, &mut self.content) {
            (_, Content::Whole(_)) => {}
            (FrameKind::Header, Content::Awaited) => {
                let ContentHeader { body_size, properties } = ContentHeader::parse(frame.payload)?;
                check_body_size(context.core, body_size)?;
                let Publication { exchange, routing_key, .. } = self.without_content.borrow();
                let (has_room, body_size) = (context.has_pending_to_spare(body_size), body_size as usize);
                let message = Message { exchange, routing_key, properties, ..Message::default() };
                let mut stored = message.stored_before_body(body_size);
                stored.reserve_exact(if has_room { body_size } else { 0 });
                self.content = Content::Partial { stored, body_size, missing: body_size };
            }
            (FrameKind::Body, Content::Partial { body_size, missing, .. }) if frame.payload.len() > *missing => {
                fail!(
                    FrameError,
                    "the body frames are longer than the {body_size} bytes that the content header announced"
                )
            }
            (FrameKind::Body, Content::Partial { stored, missing, .. }) => {
                // It grows with what has come, since announcing a body costs a client nothing.
                if stored.capacity() < stored.len() + frame.payload.len() {
                    stored.reserve_exact((stored.len() + frame.payload.len()).min(*missing));
                }
                stored.extend_from_slice(frame.payload);
                *missing -= frame.payload.len();
            }
            (_, Content::Awaited) => {
                fail!(UnexpectedFrame, "expected a content header after basic.publish, got a body frame")
            }
            _ => fail!(UnexpectedFrame, "expected a body frame, got a second content header"),
        }
        if let Content::Partial { stored, missing: 0, .. } = &mut self.content {
            self.content = Content::Whole(std::mem::take(stored).into());
        }
        Ok(if let Content::Whole(stored) = &self.content { Some(stored.clone()) } else { None })
    }
}
