//! How long a requeued message rests.

use duemq_fields::Value;
use duemq_state::{Attempts, Span};

use crate::arguments::MOST_TTL_MS;

pub(crate) const MOST_STEPS: usize = 64;
/// The longest rest when `delayed-retry-max` is not set.
const LONGEST_REST: Span = Span(365 * Span::DAY.0);

#[derive(Clone, Debug)]
pub enum BackOff {
    Growing {
        after_failure: bool,
        after_return: bool,
        exponential: bool,
        least: Span,
        most: Span,
    },
    /// One for each requeue. The queue's delivery limit allows no more.
    Steps(Box<[Span]>),
}

impl BackOff {
    /// From the values in effect for a queue's policy keys.
    pub(crate) fn new<'a>(value: impl Fn(&str) -> Option<Value<'a>>) -> Option<Self> {
        if let Some(steps) = value("delayed-retry-steps").and_then(steps) {
            return Some(Self::Steps(steps));
        }
        let span = |key: &str| u64::try_from(value(key)?.as_integer()?).ok().map(Span);
        let (kind, least) =
            (value("delayed-retry-type")?.as_text()?, span("delayed-retry-min").unwrap_or(Span::SECOND));
        Some(Self::Growing {
            after_failure: matches!(kind, b"all" | b"failed"),
            after_return: matches!(kind, b"all" | b"returned"),
            exponential: value("delayed-retry-backoff") == Some(Value::Text(b"exponential")),
            least,
            most: span("delayed-retry-max").unwrap_or(LONGEST_REST.max(least)),
        })
    }

    /// `attempts` include this requeue.
    pub(crate) fn rest(&self, failed: bool, Attempts { returns, failures }: Attempts) -> Option<Span> {
        match *self {
            Self::Steps(ref steps) => steps.get(returns as usize - 1).copied().filter(|step| *step > Span::ZERO),
            Self::Growing { after_failure, after_return, exponential, least, most } => {
                let rests = u32::from(after_failure) * failures + u32::from(after_return) * (returns - failures);
                // As in RabbitMQ, which has only the linear one, that grows with failures alone.
                let factor = if exponential { 2u64.saturating_pow(rests.max(1) - 1) } else { failures.max(1).into() };
                let applies = if failed { after_failure } else { after_return };
                applies.then(|| Span(least.0.saturating_mul(factor)).min(most))
            }
        }
    }
}

/// Milliseconds in an array, in text with commas between them, or a single number.
pub(crate) fn steps(value: Value) -> Option<Box<[Span]>> {
    let step = |value: Value| {
        let ms = value.as_integer().or_else(|| str::from_utf8(value.as_text()?).ok()?.trim().parse().ok())?;
        (0..=MOST_TTL_MS).contains(&ms).then_some(Span(ms as u64))
    };
    let steps: Box<[Span]> = match value {
        Value::Array(items) => items.iter().take(MOST_STEPS + 1).map(step).collect::<Option<_>>()?,
        Value::Text(text) | Value::Bytes(text) => {
            text.split(|byte| *byte == b',').take(MOST_STEPS + 1).map(Value::Text).map(step).collect::<Option<_>>()?
        }
        single => [step(single)?].into(),
    };
    (1..=MOST_STEPS).contains(&steps.len()).then_some(steps)
}
