//! Publishing, getting and browsing messages.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use duemq_core::{Message, MessageRef, Publication, Published, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::{own, queue_id, wire_name};
use crate::error::invalid;
use crate::{Error, Identity, Management, Result, Role, json};

/// One answer ends after this many messages, or once it has this many bytes.
const MOST_GOT: usize = 10_000;
const MOST_BROWSED: usize = 1000;
const MOST_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    /// Text. In an answer, a payload that is not UTF-8 comes as base64 all the same.
    #[default]
    #[serde(alias = "auto")]
    String,
    Base64,
}

impl Encoding {
    /// Text is not copied.
    pub(crate) fn decode(self, payload: Cow<'_, str>) -> Result<Cow<'_, [u8]>> {
        match (self, payload) {
            (Self::String, Cow::Borrowed(text)) => Ok(text.as_bytes().into()),
            (Self::String, Cow::Owned(text)) => Ok(text.into_bytes().into()),
            (Self::Base64, payload) => BASE64_STANDARD
                .decode(payload.split_ascii_whitespace().collect::<String>())
                .map(Cow::from)
                .map_err(|error| Error::Invalid(format!("the payload is not base64: {error}"))),
        }
    }
}

/// A header frame cannot be split, so larger properties could never be delivered.
pub(crate) fn check_fits_frame(broker: &duemq_core::Broker, properties: &[u8]) -> Result<()> {
    let most = broker.config().limits.frame_max as usize;
    if properties.len() + 20 > most {
        invalid!("the properties take {} bytes, which do not fit in a frame of {most}", properties.len());
    }
    Ok(())
}

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
pub struct NewMessage {
    pub routing_key: String,
    pub payload: String,
    #[serde(default)]
    pub payload_encoding: Encoding,
    /// AMQP's properties by their names, with `headers` as an object.
    #[serde(default)]
    pub properties: Value,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct MessageView {
    pub exchange: String,
    pub routing_key: String,
    pub properties: Value,
    pub payload: String,
    pub payload_encoding: Encoding,
    /// Of the whole payload, even if it was truncated.
    pub payload_bytes: usize,
}

impl MessageView {
    pub(crate) fn of(stored: &[u8], encoding: Encoding, truncate: Option<usize>) -> Self {
        let message = Message::decode(stored);
        let end = truncate.unwrap_or(usize::MAX).min(message.body.len());
        let (payload, payload_encoding) = match (encoding, str::from_utf8(message.body)) {
            (Encoding::String, Ok(text)) => (text[..text.floor_char_boundary(end)].to_owned(), Encoding::String),
            _ => (BASE64_STANDARD.encode(&message.body[..end]), Encoding::Base64),
        };
        Self {
            exchange: json::text(message.exchange),
            routing_key: json::text(message.routing_key),
            properties: json::from_properties(message.parsed_properties()),
            payload,
            payload_encoding,
            payload_bytes: message.body.len(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AckMode {
    AckRequeueTrue,
    AckRequeueFalse,
    RejectRequeueTrue,
    RejectRequeueFalse,
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
pub struct GetRequest {
    #[serde(deserialize_with = "json::integer")]
    pub count: usize,
    pub ackmode: AckMode,
    /// `auto` or `base64`.
    #[serde(default)]
    pub encoding: Encoding,
    /// The most bytes of each payload.
    #[serde(default = "whole", deserialize_with = "json::integer")]
    pub truncate: usize,
}

fn whole() -> usize {
    usize::MAX
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct GotMessage {
    #[serde(flatten)]
    pub message: MessageView,
    pub redelivered: bool,
    /// How many were left after it.
    pub message_count: u64,
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct BrowseQuery {
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// 100 unless given, and 1,000 at most.
    pub limit: Option<usize>,
    /// The most bytes of each payload.
    pub truncate: Option<usize>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct QueuedMessage {
    /// Names the message within its queue, for a replay or a discard.
    pub position: String,
    #[serde(flatten)]
    pub message: MessageView,
    pub redelivered: bool,
    /// Whether its `x-death` header is the broker's own.
    pub dead_lettered: bool,
}

/// A part of a long list.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Slice<T> {
    #[schema(inline)]
    pub items: Vec<T>,
    /// The cursor for the rest, or null at the end.
    pub next: Option<String>,
}

pub(crate) fn position(text: &str) -> Result<MessageRef> {
    Ok(text.parse()?)
}

pub(crate) fn page_limit(limit: Option<usize>) -> Result<usize> {
    match limit.unwrap_or(100) {
        limit @ 1..=MOST_BROWSED => Ok(limit),
        limit => invalid!("'limit' must be from 1 to {MOST_BROWSED}, not {limit}"),
    }
}

impl QueuedMessage {
    pub(super) fn of(at: MessageRef, queued: &duemq_core::Queued, truncate: Option<usize>) -> Self {
        Self {
            position: at.to_string(),
            message: MessageView::of(&queued.stored, Encoding::String, truncate),
            redelivered: queued.redelivered,
            dead_lettered: Message::decode(&queued.stored).dead_lettered,
        }
    }
}

impl Management {
    /// Returns whether the message reached a queue or is held.
    pub async fn publish(&self, who: &Identity, vhost: &str, exchange: &str, message: NewMessage) -> Result<bool> {
        match self.publish_as(who, vhost, exchange, message, true, None).await {
            // As in RabbitMQ, only a user who may not enter the vhost is unauthorized.
            Err(Error::Forbidden(text)) => {
                self.vhost_definitions(who, Some(vhost)).await?;
                Err(Error::PublishRefused(text))
            }
            outcome => Ok(outcome?.0),
        }
    }

    /// Also says whether a message with the id `replacing` was pending before.
    pub(crate) async fn publish_as(
        &self,
        who: &Identity,
        vhost: &str,
        exchange: &str,
        message: NewMessage,
        mandatory: bool,
        replacing: Option<String>,
    ) -> Result<(bool, bool)> {
        own!(vhost, exchange);
        let NewMessage { routing_key, payload, payload_encoding, properties } = message;
        let properties = json::to_properties(&properties)?;
        let body = payload_encoding.decode(payload.into())?.into_owned();
        self.wait_for_room().await?;
        self.write(who, Role::Management, move |broker, who| {
            let (caller, exchange) = (who.caller(broker, &vhost)?, wire_name(&exchange));
            check_fits_frame(broker, &properties)?;
            let routing_key = routing_key.as_bytes();
            let publication = Publication { exchange, routing_key, properties: &properties, body: &body, mandatory };
            let (outcome, was_pending) = match replacing {
                Some(id) => broker.replace_schedule(&caller, &id, publication)?,
                None => (broker.publish(&caller, publication)?, false),
            };
            match outcome {
                Published::Rejected => invalid!("Unable to publish message. Check queue limits."),
                outcome => Ok((outcome == Published::Accepted, was_pending)),
            }
        })
        .await
    }

    /// Takes messages as `basic.get` does, so one that is requeued counts as delivered.
    pub async fn get(&self, who: &Identity, vhost: &str, queue: &str, request: GetRequest) -> Result<Vec<GotMessage>> {
        own!(vhost, queue);
        let verdict = match request.ackmode {
            AckMode::AckRequeueFalse => None,
            AckMode::AckRequeueTrue => Some(Verdict::Return),
            AckMode::RejectRequeueTrue => Some(Verdict::Fail),
            AckMode::RejectRequeueFalse => Some(Verdict::Reject),
        };
        let got = self.write(who, Role::Management, move |broker, who| {
            queue_id(broker, who, &vhost, &queue)?;
            let (caller, mut got, mut bytes) = (who.caller(broker, &vhost)?, Vec::new(), 0);
            while got.len() < request.count.min(MOST_GOT)
                && bytes < MOST_BYTES
                && let Some((taken, left)) = broker.get(&caller, queue.as_bytes(), verdict.is_some())?
            {
                bytes += taken.stored.len();
                got.push((taken, left));
            }
            if let Some(verdict) = verdict {
                got.iter().for_each(|(taken, _)| broker.settle(taken.queue, taken.position, verdict));
            }
            Ok(got)
        });
        let views = got.await?.into_iter().map(|(taken, message_count)| GotMessage {
            message: MessageView::of(&taken.stored, request.encoding, Some(request.truncate)),
            redelivered: taken.redelivered,
            message_count,
        });
        Ok(views.collect())
    }

    /// Shows ready messages in the order of delivery, and changes nothing.
    pub async fn browse(
        &self,
        who: &Identity,
        vhost: &str,
        queue: &str,
        query: &BrowseQuery,
    ) -> Result<Slice<QueuedMessage>> {
        own!(vhost, queue);
        let (after, limit) = (query.cursor.as_deref().map(position).transpose()?, page_limit(query.limit)?);
        let seen = self.read(who, Role::Management, move |broker, who| {
            queue_id(broker, who, &vhost, &queue)?;
            let (mut seen, mut bytes, mut has_more) = (Vec::new(), 0, false);
            broker.browse(&who.caller(broker, &vhost)?, queue.as_bytes(), after, |at, queued| {
                has_more = seen.len() >= limit || bytes >= MOST_BYTES;
                bytes += queued.stored.len();
                seen.extend((!has_more).then_some((at, queued)));
                !has_more
            })?;
            Ok((seen, has_more))
        });
        let (seen, has_more) = seen.await?;
        let items = seen.iter().map(|(at, queued)| QueuedMessage::of(*at, queued, query.truncate));
        Ok(Slice { items: items.collect(), next: seen.last().filter(|_| has_more).map(|(at, _)| at.to_string()) })
    }
}
