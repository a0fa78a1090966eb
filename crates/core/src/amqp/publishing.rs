//! The publishing side of a channel: content frames, returns and confirms.

use duemq_wire::{ContentHeader, Frame, FrameKind, Method, Properties, ReplyCode, write_content};

use super::channel::Mode;
use super::reply_to::REPLY_QUEUE;
use crate::broker::{Broker, Caller, Publication, Published};
use crate::ids::{ChannelId, ConnectionId};
use crate::refusal::{Result, refuse};

/// A connection may always have this much pending, so that others cannot use up its share.
const FREE_PENDING_BYTES: u64 = 256 << 10;

/// A publication that outlasts the buffer that it came in.
#[derive(Default)]
pub(super) struct Kept {
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    properties: Vec<u8>,
    body: Vec<u8>,
    mandatory: bool,
}

impl Kept {
    pub fn borrow(&self) -> Publication<'_> {
        let Self { exchange, routing_key, properties, body, mandatory } = self;
        Publication { exchange, routing_key, properties, body, mandatory: *mandatory }
    }

    pub fn memory(&self) -> u64 {
        (size_of::<Self>() + self.exchange.len() + self.routing_key.len() + self.properties.len() + self.body.len())
            as u64
    }
}

impl From<Publication<'_>> for Kept {
    fn from(publication: Publication) -> Self {
        let Publication { exchange, routing_key, properties, body, mandatory } = publication;
        Self {
            exchange: exchange.into(),
            routing_key: routing_key.into(),
            properties: properties.into(),
            body: body.into(),
            mandatory,
        }
    }
}

/// A publication whose content frames are still coming.
pub(super) struct Incoming {
    so_far: Kept,
    /// `None` until the header frame has come.
    body_size: Option<u64>,
}

/// The properties, the body and the length on the wire, if `input` starts with all the content in two frames.
#[inline]
pub(super) fn whole_content(input: &[u8], channel: u16, frame_max: u32) -> Option<(&[u8], &[u8], usize)> {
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

impl Broker {
    pub(super) fn await_content(
        &mut self,
        id: ChannelId,
        exchange: &[u8],
        routing_key: &[u8],
        mandatory: bool,
    ) -> Result<()> {
        let so_far = Kept { exchange: exchange.into(), routing_key: routing_key.into(), mandatory, ..Kept::default() };
        self.add_pending(id, so_far.memory())?;
        self.sessions.channel(id).incoming = Some(Box::new(Incoming { so_far, body_size: None }));
        Ok(())
    }

    pub(super) fn content_frame(&mut self, caller: &Caller, id: ChannelId, frame: Frame) -> Result<()> {
        let Some(mut incoming) = self.sessions.channel(id).incoming.take() else { return Ok(()) };
        let Incoming { so_far, body_size } = &mut *incoming;
        let before = so_far.memory();
        match (frame.kind, *body_size) {
            (FrameKind::Header, None) => {
                let header = ContentHeader::parse(frame.payload)?;
                self.check_body_size(header.body_size)?;
                so_far.properties = header.properties.into();
                *body_size = Some(header.body_size);
            }
            (FrameKind::Body, Some(size)) if (so_far.body.len() + frame.payload.len()) as u64 > size => {
                refuse!(
                    FrameError,
                    "the body frames are longer than the {size} bytes that the content header announced"
                )
            }
            (FrameKind::Body, Some(_)) => so_far.body.extend_from_slice(frame.payload),
            (_, None) => refuse!(UnexpectedFrame, "expected a content header after basic.publish, got a body frame"),
            (_, Some(_)) => refuse!(UnexpectedFrame, "expected a body frame, got a second content header"),
        }
        if *body_size != Some(so_far.body.len() as u64) {
            self.add_pending(id, so_far.memory() - before)?;
            self.sessions.channel(id).incoming = Some(incoming);
            return Ok(());
        }
        let rest = self.sessions.channel(id).pending_bytes - before;
        self.set_pending(id, rest);
        self.accept_publication(caller, id, so_far.borrow())
    }

    pub(super) fn add_pending(&mut self, id: ChannelId, bytes: u64) -> Result<()> {
        let most = self.config.limits.max_pending_bytes;
        if self.sessions.pending_bytes + bytes > most
            && self.sessions.connection(id.connection).pending_bytes + bytes > FREE_PENDING_BYTES
        {
            refuse!(
                PreconditionFailed,
                "half-sent messages and open transactions have reached the limit of {most} bytes"
            );
        }
        let total = self.sessions.channel(id).pending_bytes + bytes;
        self.set_pending(id, total);
        Ok(())
    }

    pub(super) fn set_pending(&mut self, id: ChannelId, bytes: u64) {
        let connection = self.sessions.connection(id.connection);
        let before = std::mem::replace(&mut connection.channel(id.number).pending_bytes, bytes);
        connection.pending_bytes = connection.pending_bytes + bytes - before;
        self.sessions.pending_bytes = self.sessions.pending_bytes + bytes - before;
    }

    /// A publication has arrived whole.
    #[inline]
    pub(super) fn accept_publication(
        &mut self,
        caller: &Caller,
        id: ChannelId,
        publication: Publication,
    ) -> Result<()> {
        let properties = Properties::parse(publication.properties)?;
        if properties.reply_to == Some(REPLY_QUEUE) {
            let addressed = self.address_request(id, properties)?;
            return self.accept_publication(caller, id, Publication { properties: &addressed, ..publication });
        }
        let channel = self.sessions.channel(id);
        self.statistics.publishers += u64::from(channel.traffic.published == 0);
        channel.traffic.published += 1;
        if matches!(channel.mode, Mode::Transaction(_)) {
            return self.keep_for_commit(caller, id, publication);
        }
        let outcome = self.publish_parsed(caller, publication, properties)?;
        if outcome == Published::Unroutable {
            self.send_back(id, publication);
        }
        self.confirm(id, outcome);
        Ok(())
    }

    /// Returns an unroutable publication, if it is mandatory.
    pub(super) fn send_back(&mut self, id: ChannelId, publication: Publication) {
        let Publication { exchange, routing_key, properties, body, mandatory } = publication;
        if mandatory {
            let (reply_code, reply_text) = (ReplyCode::NoRoute.code(), ReplyCode::NoRoute.name().as_bytes());
            // A cancel that comes back says that another one won, which has to be on disk first.
            let after = self.vouch_for(self.upkeep.messages_in);
            self.answer(id.connection, after, |out, frame_max| {
                Method::BasicReturn { reply_code, reply_text, exchange, routing_key }.write_frame(id.number, out);
                write_content(out, id.number, properties, body, frame_max);
            });
        }
    }

    /// Acknowledgements are gathered, to be sent as one for each read from the connection.
    #[inline]
    fn confirm(&mut self, id: ChannelId, outcome: Published) {
        if outcome == Published::Rejected {
            self.flush_confirms(id.connection);
        }
        let connection = self.sessions.connection(id.connection);
        let Mode::Confirm { published, answered } = &mut connection.channel(id.number).mode else { return };
        *published += 1;
        self.statistics.published_for_confirm += 1;
        if outcome == Published::Rejected {
            *answered = *published;
            let nack = Method::BasicNack { delivery_tag: *published, multiple: false, requeue: false };
            self.say(id, nack);
        } else if *published == *answered + 1 {
            connection.unconfirmed.push(id.number);
        }
    }

    pub(super) fn flush_confirms(&mut self, connection: ConnectionId) {
        while let Some(number) = self.sessions.connection(connection).unconfirmed.pop() {
            let id = ChannelId { connection, number };
            if let Mode::Confirm { published, answered } = &mut self.sessions.channel(id).mode {
                let count = *published - std::mem::replace(answered, *published);
                let ack = Method::BasicAck { delivery_tag: *published, multiple: count > 1 };
                self.statistics.confirmed += count;
                let after = self.vouch_for(self.upkeep.messages_in.max(self.upkeep.definitions_in));
                self.say_after(id, after, ack);
            }
        }
    }
}
