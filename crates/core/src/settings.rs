//! How a queue behaves, once its arguments and policies are put together.

use std::sync::Arc;

use duemq_fields::Value;

use duemq_state::{Name, QueueDefinition, QueueKind, Span, UNDELIVERABLE_QUEUE};

use crate::policies::Policies;

const DEFAULT_DELIVERY_LIMIT: u64 = 20;
const QUORUM_CONSUMER_TIMEOUT: Span = Span(30 * 60_000);
const UNDELIVERABLE_TTL: Span = Span(7 * Span::DAY.0);
/// The longest back-off when `delayed-retry-max` is not set.
const LONGEST_BACK_OFF: Span = Span(365 * Span::DAY.0);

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
    /// Nobody asked for a default limit, so it must not lose a message.
    pub is_default: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct BackOff {
    after_failure: bool,
    after_return: bool,
    exponential: bool,
    least: Span,
    most: Span,
}

impl BackOff {
    /// How long a requeued message waits. `failures` includes this one, if it is one.
    pub(crate) fn wait(&self, failed: bool, failures: u32) -> Option<Span> {
        let failures = failures.max(1);
        let factor = if self.exponential { 2u64.saturating_pow(failures - 1) } else { failures.into() };
        let applies = if failed { self.after_failure } else { self.after_return };
        applies.then(|| Span(self.least.0.saturating_mul(factor)).min(self.most))
    }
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
    pub consumer_timeout: Option<Span>,
    pub max_priority: u8,
    pub single_active_consumer: bool,
    /// Whether this is the vhost's queue of undeliverable messages.
    pub undeliverable: bool,
}

impl QueueSettings {
    pub(crate) fn new(queue: &QueueDefinition, policies: &Policies) -> Self {
        let value = |key: &str| policies.for_queue(queue, key).map(|(value, _)| value);
        let number = |key: &str| u64::try_from(value(key)?.as_integer()?).ok();
        let text = |key: &str| value(key)?.as_text();
        let (quorum, undeliverable) = (queue.kind == QueueKind::Quorum, queue.name == UNDELIVERABLE_QUEUE);

        let delivery_limit = match value("delivery-limit") {
            Some(limit) => limit
                .as_integer()
                .and_then(|limit| u64::try_from(limit).ok())
                .map(|returns| DeliveryLimit { returns, is_default: false }),
            None => quorum.then_some(DeliveryLimit { returns: DEFAULT_DELIVERY_LIMIT, is_default: true }),
        };
        let dead_lettering = text("dead-letter-exchange").map(|exchange| DeadLettering {
            exchange: exchange.into(),
            routing_key: text("dead-letter-routing-key").map(Name::from),
            at_least_once: text("dead-letter-strategy") == Some(b"at-least-once"),
        });
        let least = number("delayed-retry-min").map_or(Span::SECOND, Span);
        let back_off = text("delayed-retry-type").map(|kind| BackOff {
            after_failure: matches!(kind, b"all" | b"failed"),
            after_return: matches!(kind, b"all" | b"returned"),
            exponential: text("delayed-retry-backoff") == Some(b"exponential"),
            least,
            most: number("delayed-retry-max").map_or(LONGEST_BACK_OFF.max(least), Span),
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
            consumer_timeout: number("consumer-timeout").map(Span).or(quorum.then_some(QUORUM_CONSUMER_TIMEOUT)),
            max_priority: number("max-priority").map_or(0, |priority| priority as u8),
            single_active_consumer: value("single-active-consumer") == Some(Value::Bool(true)),
            undeliverable,
        }
    }
}
