//! How a queue behaves, once its arguments and policies are put together.

use std::sync::Arc;

use duemq_fields::Value;

use duemq_state::{Name, QueueDefinition, QueueKind, Span, UNDELIVERABLE_QUEUE};

use crate::policies::Policies;
use crate::rate::DeliveryRate;
use crate::retry::BackOff;

const DEFAULT_DELIVERY_LIMIT: u64 = 20;
const QUORUM_CONSUMER_TIMEOUT: Span = Span(30 * 60_000);
const UNDELIVERABLE_TTL: Span = Span(7 * Span::DAY.0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

#[derive(Debug)]
pub struct DeadLettering {
    pub exchange: Name,
    pub routing_key: Option<Name>,
    pub at_least_once: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct DeliveryLimit {
    /// How often a message may come back.
    pub returns: u64,
    /// Nobody asked for the default limit, or for the one that retry steps bring, so it must not lose a message.
    pub is_implied: bool,
}

#[derive(Debug)]
pub struct QueueSettings {
    pub message_ttl: Option<Span>,
    pub expires: Option<Span>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_lettering: Option<Arc<DeadLettering>>,
    pub delivery_limit: Option<DeliveryLimit>,
    pub back_off: Option<BackOff>,
    pub delivery_rate: Option<DeliveryRate>,
    pub consumer_timeout: Option<Span>,
    pub max_priority: u8,
    pub single_active_consumer: bool,
    /// Whether this is the vhost's queue of undeliverable messages.
    pub undeliverable: bool,
}

impl QueueSettings {
    pub fn new(queue: &QueueDefinition, policies: &Policies, consumer_timeout: Option<Span>) -> Self {
        let value = |key: &str| policies.for_queue(queue, key).map(|(value, _)| value);
        let number = |key: &str| u64::try_from(value(key)?.as_integer()?).ok();
        let text = |key: &str| value(key)?.as_text();
        let (quorum, undeliverable) = (queue.kind == QueueKind::Quorum, queue.name == UNDELIVERABLE_QUEUE);

        // Steps end in the undeliverable queue, so that one has none.
        let back_off = BackOff::new(|key| value(key).filter(|_| !undeliverable || key != "delayed-retry-steps"));
        let steps = if let Some(BackOff::Steps(steps)) = &back_off { Some(steps.len() as u64) } else { None };
        let default_limit = (quorum && value("delivery-limit").is_none()).then_some(DEFAULT_DELIVERY_LIMIT);
        let own_limit = number("delivery-limit").map(|returns| DeliveryLimit { returns, is_implied: false });
        let implied_limit = steps.or(default_limit).map(|returns| DeliveryLimit { returns, is_implied: true });
        let delivery_limit = implied_limit.into_iter().chain(own_limit).min_by_key(|limit| limit.returns);
        let dead_lettering = text("dead-letter-exchange").map(|exchange| DeadLettering {
            exchange: exchange.into(),
            routing_key: text("dead-letter-routing-key").map(Name::from),
            at_least_once: text("dead-letter-strategy") == Some(b"at-least-once"),
        });
        Self {
            message_ttl: number("message-ttl").map(Span).or(undeliverable.then_some(UNDELIVERABLE_TTL)),
            expires: number("expires").map(Span),
            max_length: number("max-length"),
            max_bytes: number("max-length-bytes"),
            overflow: match text("overflow").filter(|_| !undeliverable) {
                Some(b"reject-publish") => Overflow::RejectPublish,
                Some(b"reject-publish-dlx") => Overflow::RejectPublishDlx,
                _ => Overflow::DropHead,
            },
            dead_lettering: dead_lettering.filter(|_| !undeliverable).map(Arc::new),
            delivery_limit,
            back_off,
            delivery_rate: value("max-delivery-rate").and_then(DeliveryRate::new),
            consumer_timeout: number("consumer-timeout")
                .map(Span)
                .or(consumer_timeout)
                .or(quorum.then_some(QUORUM_CONSUMER_TIMEOUT)),
            max_priority: number("max-priority").map_or(0, |priority| priority as u8),
            single_active_consumer: value("single-active-consumer") == Some(Value::Bool(true)),
            undeliverable,
        }
    }
}
