//! Turns deliveries into the frames that publish them again.

use anyhow::{Result, bail, ensure};
use duemq_sections::BasicMessage;
use duemq_wire::{ArrayBuf, ContentHeader, Frame, FrameKind, Method, Properties, TableBuf, Value, write_content};

use crate::link::CHANNEL;

/// RabbitMQ's own ceiling on a message.
const MOST_BODY_BYTES: u64 = 512 << 20;
/// The class, the weight and the size of the body.
const CONTENT_HEADER_BYTES: usize = 12;
const FORWARD_HEADER: &str = "x-shovelled";
const TIMESTAMP_HEADER: &str = "x-shovelled-timestamp";

/// Where messages go, and what changes on the way. By default nothing does.
#[derive(Default)]
pub struct Target {
    pub exchange: Option<String>,
    pub routing_key: Option<String>,
    /// Whether a message that reaches no queue is a failure.
    pub mandatory: bool,
    /// Whether a message with one of DueMQ's delay or schedule headers stays at the source.
    pub leaves_timed: bool,
    /// Properties to overwrite, in wire form.
    pub properties: Option<Vec<u8>>,
    /// An entry for the `x-shovelled` header.
    pub forward_entry: Option<TableBuf>,
    pub adds_timestamp: bool,
}

/// A delivery as its frames come in. The buffers serve one message after another.
#[derive(Default)]
pub(crate) struct Delivery {
    pub tag: u64,
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    properties: Vec<u8>,
    body: Vec<u8>,
    expected: Expected,
}

#[derive(Clone, Copy, Default)]
enum Expected {
    #[default]
    Method,
    Header,
    Body(u64),
}

impl Delivery {
    pub fn begin(&mut self, tag: u64, exchange: &[u8], routing_key: &[u8]) {
        (self.tag, self.expected) = (tag, Expected::Header);
        exchange.clone_into(&mut self.exchange);
        routing_key.clone_into(&mut self.routing_key);
        self.body.clear();
    }

    /// Says whether this frame made the delivery whole.
    pub fn add(&mut self, frame: Frame<'_>) -> Result<bool> {
        let size = match (frame.kind, self.expected) {
            (FrameKind::Heartbeat, _) => return Ok(false),
            (FrameKind::Header, Expected::Header) => {
                let header = ContentHeader::parse(frame.payload)?;
                ensure!(header.body_size <= MOST_BODY_BYTES, "a message of {} bytes is too large", header.body_size);
                header.properties.clone_into(&mut self.properties);
                header.body_size
            }
            (FrameKind::Body, Expected::Body(size)) if (self.body.len() + frame.payload.len()) as u64 <= size => {
                self.body.extend_from_slice(frame.payload);
                size
            }
            (kind, _) => bail!("the broker sent a {kind:?} frame out of turn"),
        };
        let is_whole = self.body.len() as u64 == size;
        self.expected = if is_whole { Expected::Method } else { Expected::Body(size) };
        Ok(is_whole)
    }

    /// Turns a message of AMQP 1.0 into one of AMQP 0-9-1. Says whether it was one.
    pub fn convert(&mut self) -> bool {
        let has_envelope = Properties::have_envelope(&self.properties) && Properties::parse(&self.properties).is_ok();
        if has_envelope {
            let BasicMessage { properties, body } = BasicMessage::of(&self.properties, &self.body);
            (self.properties, self.body) = (properties.into_owned(), body.into_owned());
        }
        has_envelope
    }

    pub fn body_bytes(&self) -> u64 {
        self.body.len() as u64
    }

    /// How often the message has come back to its quorum queue.
    pub fn returns(&self) -> u64 {
        let count = || Properties::parse(&self.properties).ok()?.headers?.get("x-delivery-count")?.as_integer();
        count().and_then(|count| count.try_into().ok()).unwrap_or(0)
    }

    /// The frames that publish it again at the source. They have no `user_id`, since another user's would be refused.
    pub fn copy_for(&self, exchange: &str, frame_max: u32) -> Vec<u8> {
        let (mut properties, mut frames) = (Vec::new(), Vec::new());
        match Properties::parse(&self.properties) {
            Ok(original) => Properties { user_id: None, ..original }.write(&mut properties),
            Err(_) => properties.clone_from(&self.properties),
        }
        let (exchange, routing_key) = (exchange.as_bytes(), &self.routing_key);
        Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false }
            .write_frame(CHANNEL, &mut frames);
        write_content(&mut frames, CHANNEL, &properties, &self.body, frame_max);
        frames
    }
}

impl Target {
    /// The frames that publish it, or why it is to stay at the source.
    pub(crate) fn frames(&self, delivery: &Delivery, frame_max: u32) -> Result<Result<Vec<u8>, String>> {
        // Properties that cannot be read pass as they are. It is for the destination to judge them.
        let properties = Properties::parse(&delivery.properties).ok();
        let headers = properties.and_then(|it| it.headers).unwrap_or_default();
        if self.leaves_timed && headers.iter().any(|(name, _)| duemq_core::is_instruction(name)) {
            return Ok(Err("a delay or schedule header would act on DueMQ; move such messages with a shovel".into()));
        }
        let is_edited = self.properties.is_some() || self.forward_entry.is_some() || self.adds_timestamp;
        let edited = properties.filter(|_| is_edited).map(|properties| self.edit(properties)).transpose()?;
        let properties = edited.as_ref().unwrap_or(&delivery.properties);
        // The destination would close the connection over it, each time.
        if frame_max > 0 && properties.len() + CONTENT_HEADER_BYTES > frame_max as usize {
            let size = properties.len();
            return Ok(Err(format!("a message has {size} bytes of properties, and a frame may have {frame_max}")));
        }

        let exchange = self.exchange.as_ref().map_or(&*delivery.exchange, String::as_bytes);
        let routing_key = self.routing_key.as_ref().map_or(&*delivery.routing_key, String::as_bytes);
        // A cancel comes back when nothing was pending, which is no failure.
        let mandatory = self.mandatory && headers.get("x-schedule-cancel").is_none();
        let mut frames =
            Vec::with_capacity(exchange.len() + routing_key.len() + properties.len() + delivery.body.len() + 64);
        Method::BasicPublish { exchange, routing_key, mandatory, immediate: false }.write_frame(CHANNEL, &mut frames);
        write_content(&mut frames, CHANNEL, properties, &delivery.body, frame_max);
        Ok(Ok(frames))
    }

    fn edit(&self, original: Properties<'_>) -> Result<Vec<u8>> {
        let before = original.headers.unwrap_or_default();
        let replaced =
            [self.forward_entry.as_ref().map(|_| FORWARD_HEADER), self.adds_timestamp.then_some(TIMESTAMP_HEADER)];
        let mut headers = TableBuf::default();
        for (name, value) in
            before.iter().filter(|(name, _)| !replaced.iter().flatten().any(|it| it.as_bytes() == *name))
        {
            headers.push(name, value);
        }
        if let Some(entry) = &self.forward_entry {
            let mut entries = ArrayBuf::default().with(Value::Table(entry.as_table()));
            if let Some(Value::Array(earlier)) = before.get(FORWARD_HEADER) {
                earlier.iter().for_each(|entry| entries.push(entry));
            }
            headers.push(FORWARD_HEADER, Value::Array(entries.as_array()));
        }
        if self.adds_timestamp {
            headers.push(TIMESTAMP_HEADER, Value::I64(jiff::Timestamp::now().as_second()));
        }
        let headers = Some(headers.as_table()).filter(|it| !it.is_empty()).or(original.headers);
        let mut raw = Vec::new();
        let changes = self.properties.as_deref().map(Properties::parse).transpose()?.unwrap_or_default();
        overwritten(Properties { headers, ..original }, changes).write(&mut raw);
        Ok(raw)
    }
}

fn overwritten<'a>(original: Properties<'a>, changes: Properties<'a>) -> Properties<'a> {
    Properties {
        content_type: changes.content_type.or(original.content_type),
        content_encoding: changes.content_encoding.or(original.content_encoding),
        delivery_mode: changes.delivery_mode.or(original.delivery_mode),
        priority: changes.priority.or(original.priority),
        correlation_id: changes.correlation_id.or(original.correlation_id),
        reply_to: changes.reply_to.or(original.reply_to),
        expiration: changes.expiration.or(original.expiration),
        message_id: changes.message_id.or(original.message_id),
        timestamp: changes.timestamp.or(original.timestamp),
        kind: changes.kind.or(original.kind),
        user_id: changes.user_id.or(original.user_id),
        app_id: changes.app_id.or(original.app_id),
        cluster_id: changes.cluster_id.or(original.cluster_id),
        ..original
    }
}
