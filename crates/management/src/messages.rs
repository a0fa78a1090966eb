//! Publishing and getting messages.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use duemq_broker::{Broker, Query};
use duemq_core::consuming::Outcome;
use duemq_core::publishing::{OwnedPublication, Published};
use duemq_core::{Core, Delivery, DiskState, Message, consuming, publishing};
use duemq_sections::BasicMessage;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::error::invalid;
use crate::exchanges::wire_name;
use crate::request::finished;
use crate::slices::Budget;
use crate::{Attempt, Deed, Error, Identity, Management, Result, Role, Scope, UserCommand, json, schedules, vhosts};

/// One answer ends after this many messages, or once it has this many bytes.
const MOST_GOT: usize = 10_000;
pub(crate) const MOST_BYTES: usize = 32 << 20;
/// How long a publish waits for the log to catch up.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(10);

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
pub(crate) fn check_fits_frame(core: &Core, properties: &[u8]) -> Result<()> {
    let most = core.config().limits.frame_max as usize;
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
        let BasicMessage { properties, body } = &BasicMessage::of(message.properties, message.body);
        let message = Message { properties, body, ..message };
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

/// Whether new messages are welcome, and how full the disk is.
struct ReadRoom;

impl Query for ReadRoom {
    type Answer = (bool, DiskState);

    fn vhost(&self) -> Option<&str> {
        None
    }

    fn answer(self, broker: &Broker) -> Self::Answer {
        (broker.core().may_publish(), broker.core().disk_state())
    }
}

/// Holds a request back as an AMQP publisher would be held back, but not without end.
pub(crate) async fn wait_for_room(ops: &Management) -> Result<()> {
    let start = Instant::now();
    loop {
        let reason = match ops.handle.query(ReadRoom).await? {
            (true, _) => return Ok(()),
            (_, DiskState::Roomy) if start.elapsed() < PUBLISH_TIMEOUT => {
                tokio::time::sleep(Duration::from_millis(5)).await;
                continue;
            }
            (_, DiskState::Roomy) => "the disk cannot keep up; try again later",
            _ => "the disk is nearly full, so publishers are blocked",
        };
        return Err(Error::Unavailable(reason.into()));
    }
}

pub(crate) struct PublishOutcome {
    /// It reached a queue or is held.
    pub is_routed: bool,
    pub has_replaced: bool,
}

pub(crate) struct Publish {
    pub publication: OwnedPublication,
    /// The id or handle of a schedule, and how far that has got.
    pub replacing: Option<(String, duemq_core::schedules::Progress)>,
}

impl UserCommand for Publish {
    type Outcome = PublishOutcome;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<PublishOutcome> {
        let (caller, core, publication) = (scope.caller(broker.core())?, broker.core_mut(), self.publication.borrow());
        check_fits_frame(core, publication.properties)?;
        let (outcome, has_replaced) = match &self.replacing {
            Some((id, progress)) => duemq_core::schedules::replace(core, &caller, id, publication, *progress)?,
            None => (publishing::publish(core, &caller, publication)?, false),
        };
        match outcome {
            Published::Rejected => invalid!("Unable to publish message. Check queue limits."),
            outcome => Ok(PublishOutcome { is_routed: outcome == Published::Accepted, has_replaced }),
        }
    }

    fn deed(&self, _: &PublishOutcome, _: &Scope) -> Option<Deed> {
        let exchange = str::from_utf8(&self.publication.exchange).ok().filter(|name| !name.is_empty());
        self.replacing
            .as_ref()
            .map(|(id, _)| schedules::deed("set a schedule", exchange.unwrap_or(duemq_core::DEFAULT_EXCHANGE), id))
    }
}

impl NewMessage {
    pub(crate) fn into_publication(self, exchange: &str, mandatory: bool) -> Result<OwnedPublication> {
        let properties = json::to_properties(&self.properties)?;
        let body = self.payload_encoding.decode(self.payload.into())?.into_owned();
        Ok(OwnedPublication {
            exchange: wire_name(exchange).into(),
            routing_key: self.routing_key.into(),
            properties,
            body,
            mandatory,
        })
    }
}

/// Returns whether the message reached a queue or is held.
pub async fn publish(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    exchange: &str,
    message: NewMessage,
) -> Result<bool> {
    let publication = message.into_publication(exchange, true)?;
    wait_for_room(ops).await?;
    match ops.command(who, Some(vhost), Publish { publication, replacing: None }).await {
        // As in RabbitMQ, only a user who may not enter the vhost is unauthorized.
        Err(Error::Forbidden(text)) => {
            vhosts::definitions(ops, who, Some(vhost), Role::Management).await?;
            Err(Error::PublishRefused(text))
        }
        outcome => Ok(outcome?.is_routed),
    }
}

struct GetMessages {
    queue: String,
    wanted: usize,
    /// How each is settled once all are taken. Without it, taking one removes it.
    outcome: Option<Outcome>,
    /// Each with the number that were left after it.
    got: Vec<(Delivery, u64)>,
    bytes: usize,
    settled: usize,
}

impl UserCommand for GetMessages {
    type Outcome = Vec<(Delivery, u64)>;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<Self::Outcome> {
        let mut budget = Budget::new(broker.core());
        match finished(self.take(broker.core_mut(), scope, &mut budget))? {
            Err(error) if self.got.is_empty() => return Err(error.into()),
            // If the queue or the permission has gone meanwhile, what was taken is still settled and shown.
            _ => self.wanted = self.got.len(),
        }
        if let Some(outcome) = self.outcome {
            for (delivery, _) in &self.got[self.settled..] {
                budget.spend(broker.core())?;
                consuming::settle(broker.core_mut(), delivery.receipt, outcome)?;
                self.settled += 1;
            }
        }
        Ok(std::mem::take(&mut self.got))
    }

    fn deed(&self, got: &Self::Outcome, _: &Scope) -> Option<Deed> {
        let removes = !matches!(self.outcome, Some(Outcome::Return | Outcome::Fail));
        let action = if removes { "took messages" } else { "took and requeued messages" };
        (!got.is_empty()).then(|| Deed::new(action, &self.queue).counting(got.len() as u64))
    }
}

impl GetMessages {
    fn take(&mut self, core: &mut Core, scope: &Scope, budget: &mut Budget) -> Attempt<()> {
        let caller = scope.caller_at(core, &self.queue)?;
        while self.got.len() < self.wanted && self.bytes < MOST_BYTES {
            budget.spend(core)?;
            let Some(next) = consuming::get(core, &caller, self.queue.as_bytes(), self.outcome.is_some())? else {
                break;
            };
            self.bytes += next.0.stored.len();
            self.got.push(next);
        }
        Ok(())
    }
}

/// Takes messages as `basic.get` does, so one that is requeued counts as delivered.
pub async fn get(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    queue: &str,
    request: GetRequest,
) -> Result<Vec<GotMessage>> {
    let outcome = match request.ackmode {
        AckMode::AckRequeueFalse => None,
        AckMode::AckRequeueTrue => Some(Outcome::Return),
        AckMode::RejectRequeueTrue => Some(Outcome::Fail),
        AckMode::RejectRequeueFalse => Some(Outcome::Reject),
    };
    let wanted = request.count.min(MOST_GOT);
    let command = GetMessages { queue: queue.into(), wanted, outcome, got: Vec::new(), bytes: 0, settled: 0 };
    let views = ops.command(who, Some(vhost), command).await?.into_iter().map(|(delivery, message_count)| GotMessage {
        message: MessageView::of(&delivery.stored, request.encoding, Some(request.truncate)),
        redelivered: delivery.redelivered,
        message_count,
    });
    Ok(views.collect())
}
