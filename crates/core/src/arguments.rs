//! The queue arguments and policy keys that mean something: their values, and which of them wins.

use std::cmp::Reverse;

use duemq_fields::{Table, Value};

use crate::error::{Result, quoted, refuse, shown};
use crate::rate::{self, DeliveryRate};
use crate::retry::{self, MOST_STEPS};
use duemq_state::{Policy, QueueKind};

/// RabbitMQ's limit for a TTL or a lease: ten years.
pub(crate) const MOST_TTL_MS: i64 = 315_360_000_000;

#[derive(Clone, Copy)]
enum Rule {
    /// An integer in this range. Where several are set, the lowest wins.
    Limit(i64, i64),
    /// An integer in this range. The argument wins.
    Number(i64, i64),
    /// Messages a second. Where several are set, the lowest wins.
    Rate,
    Steps,
    Choice(&'static [&'static str]),
    Name,
    Flag,
    /// Accepted for programs and definitions that were written for RabbitMQ. It changes nothing.
    Ignored(&'static Rule),
}

const COUNT: Rule = Rule::Ignored(&Rule::Number(0, i64::MAX));
const GROUP_SIZE: Rule = Rule::Ignored(&Rule::Number(1, i64::MAX));
const LOCATOR: Rule =
    Rule::Ignored(&Rule::Choice(&["client-local", "balanced", "random", "least-leaders", "min-masters"]));

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Scope {
    Argument,
    Policy,
    OperatorPolicy,
}

/// Each key without its `x-`, and the widest scope in which it may be set.
const KEYS: &[(&str, Rule, Scope)] = &[
    ("message-ttl", Rule::Limit(0, MOST_TTL_MS), Scope::OperatorPolicy),
    ("expires", Rule::Limit(1, MOST_TTL_MS), Scope::OperatorPolicy),
    ("max-length", Rule::Limit(0, i64::MAX), Scope::OperatorPolicy),
    ("max-length-bytes", Rule::Limit(0, i64::MAX), Scope::OperatorPolicy),
    ("overflow", Rule::Choice(&["drop-head", "reject-publish", "reject-publish-dlx"]), Scope::OperatorPolicy),
    ("delivery-limit", Rule::Limit(i64::MIN, i64::MAX), Scope::OperatorPolicy),
    ("consumer-timeout", Rule::Limit(0, MOST_TTL_MS), Scope::Policy),
    ("dead-letter-exchange", Rule::Name, Scope::Policy),
    ("dead-letter-routing-key", Rule::Name, Scope::Policy),
    ("dead-letter-strategy", Rule::Choice(&["at-most-once", "at-least-once"]), Scope::Policy),
    ("delayed-retry-type", Rule::Choice(&["disabled", "all", "failed", "returned"]), Scope::OperatorPolicy),
    ("delayed-retry-min", Rule::Number(1, MOST_TTL_MS), Scope::OperatorPolicy),
    ("delayed-retry-max", Rule::Number(1, MOST_TTL_MS), Scope::OperatorPolicy),
    ("delayed-retry-backoff", Rule::Choice(&["linear", "exponential"]), Scope::OperatorPolicy),
    ("delayed-retry-steps", Rule::Steps, Scope::OperatorPolicy),
    ("max-delivery-rate", Rule::Rate, Scope::OperatorPolicy),
    ("max-priority", Rule::Number(0, 255), Scope::Argument),
    ("single-active-consumer", Rule::Flag, Scope::Argument),
    ("alternate-exchange", Rule::Name, Scope::Policy),
    ("queue-mode", Rule::Ignored(&Rule::Choice(&["default", "lazy"])), Scope::Policy),
    ("queue-version", Rule::Ignored(&Rule::Number(1, 2)), Scope::OperatorPolicy),
    ("queue-leader-locator", LOCATOR, Scope::Policy),
    ("queue-master-locator", LOCATOR, Scope::Policy),
    ("target-group-size", GROUP_SIZE, Scope::OperatorPolicy),
    ("quorum-initial-group-size", GROUP_SIZE, Scope::Argument),
    ("initial-cluster-size", GROUP_SIZE, Scope::Policy),
    ("max-in-memory-length", COUNT, Scope::OperatorPolicy),
    ("max-in-memory-bytes", COUNT, Scope::OperatorPolicy),
    // In RabbitMQ too, these act only on streams.
    ("max-age", Rule::Ignored(&Rule::Name), Scope::Policy),
    ("stream-max-segment-size-bytes", COUNT, Scope::Policy),
    ("stream-filter-size-bytes", COUNT, Scope::Policy),
];

/// As in RabbitMQ, a policy with a key that is meant for another type of queue does not apply at all.
pub(crate) fn unsuitable_key(policy: &Policy, kind: QueueKind) -> Option<&[u8]> {
    policy.definition.as_table().iter().map(|(key, _)| key).find(|key| match *key {
        b"max-age" | b"stream-max-segment-size-bytes" | b"initial-cluster-size" => true,
        b"queue-mode" | b"queue-master-locator" => kind == QueueKind::Quorum,
        b"delivery-limit"
        | b"dead-letter-strategy"
        | b"target-group-size"
        | b"max-in-memory-length"
        | b"max-in-memory-bytes" => kind == QueueKind::Classic,
        _ => false,
    })
}

impl Rule {
    /// What was expected, if the value does not fit.
    fn objection(self, value: Value) -> Option<String> {
        let (number, text) = (value.as_integer(), value.as_text());
        match self {
            Self::Limit(least, most) | Self::Number(least, most)
                if !number.is_some_and(|n| (least..=most).contains(&n)) =>
            {
                Some(match (least, most) {
                    (i64::MIN, _) => "an integer".to_owned(),
                    (_, i64::MAX) => format!("an integer of {least} or more"),
                    _ => format!("an integer from {least} to {most}"),
                })
            }
            Self::Rate if DeliveryRate::new(value).is_none() => Some(format!("a number of {} or more", rate::LOWEST)),
            Self::Steps if retry::steps(value).is_none() => Some(format!(
                "1 to {MOST_STEPS} numbers of milliseconds from 0 to {MOST_TTL_MS}, in an array or in text with commas"
            )),
            Self::Choice(words) if !words.iter().any(|word| Some(word.as_bytes()) == text) => {
                Some(format!("one of {}", words.join(", ")))
            }
            Self::Name if text.is_none_or(|name| name.len() > 255) => Some("a string of up to 255 bytes".to_owned()),
            Self::Flag if !matches!(value, Value::Bool(_)) => Some("a boolean".to_owned()),
            Self::Ignored(rule) => rule.objection(value),
            _ => None,
        }
    }

    /// For a rule whose values can be written in several ways.
    fn reads_the_same(self, first: Value, second: Value) -> bool {
        match self {
            Self::Rate => DeliveryRate::new(first).is_some_and(|rate| Some(rate) == DeliveryRate::new(second)),
            Self::Steps => retry::steps(first).is_some_and(|steps| Some(steps) == retry::steps(second)),
            _ => false,
        }
    }
}

fn known(key: &[u8]) -> Option<(Rule, Scope)> {
    KEYS.iter().find(|(name, ..)| name.as_bytes() == key).map(|(_, rule, scope)| (*rule, *scope))
}

/// Whether a policy key, or an argument without its `x-`, changes anything.
pub fn has_effect(key: &str) -> bool {
    known(key.as_bytes()).is_some_and(|(rule, _)| !matches!(rule, Rule::Ignored(_)))
}

/// The argument `x-{key}`.
pub(crate) fn argument<'a>(arguments: Table<'a>, key: &str) -> Option<Value<'a>> {
    arguments.iter().find(|(name, _)| name.strip_prefix(b"x-") == Some(key.as_bytes())).map(|(_, value)| value)
}

fn retry_problem(get: impl Fn(&str) -> Option<i64>) -> Option<&'static str> {
    (get("delayed-retry-max")? < get("delayed-retry-min")?).then_some("delayed-retry-max is below delayed-retry-min")
}

/// `subject` is, for example, "queue 'orders' in vhost '/'".
pub(crate) fn check_queue_arguments(arguments: Table, kind: QueueKind, subject: &dyn Fn() -> String) -> Result<()> {
    for (name, value) in arguments.iter() {
        let is_for_streams = name == b"x-max-age" || name.starts_with(b"x-stream-");
        if is_for_streams || (kind == QueueKind::Quorum && matches!(name, b"x-max-priority" | b"x-queue-mode")) {
            let (name, kind) = (shown(name), kind.name());
            refuse!(Invalid, "invalid arg '{name}' for {}: a {kind} queue does not take it", subject());
        }
        if let Some(expected) = name.strip_prefix(b"x-").and_then(known).and_then(|(rule, _)| rule.objection(value)) {
            let (name, kind) = (shown(name), value.type_name());
            refuse!(
                Invalid,
                "invalid arg '{name}' for {}: expected {expected}, got {kind} {}",
                subject(),
                quoted(value)
            );
        }
    }
    let get = |key: &str| argument(arguments, key);
    if get("dead-letter-routing-key").is_some() && get("dead-letter-exchange").is_none() {
        refuse!(
            Invalid,
            "invalid arg 'x-dead-letter-routing-key' for {}: it needs an 'x-dead-letter-exchange'",
            subject()
        );
    }
    if let Some(problem) = retry_problem(|key| get(key)?.as_integer()) {
        refuse!(Invalid, "invalid args for {}: {problem}", subject());
    }
    Ok(())
}

/// Checks the keys and values of a policy's definition.
pub fn check_policy(definition: Table, operator: bool) -> Result<()> {
    let (scope, what) = if operator { (Scope::OperatorPolicy, "operator policy") } else { (Scope::Policy, "policy") };
    if definition.is_empty() {
        refuse!(Invalid, "the {what} has an empty definition");
    }
    for (name, value) in definition.iter() {
        let Some((rule, _)) = known(name).filter(|(_, widest)| *widest >= scope) else {
            let advice = if name.strip_prefix(b"x-").and_then(known).is_some() { "; leave out the x-" } else { "" };
            refuse!(Invalid, "'{}' is not a recognised {what} setting{advice}", shown(name));
        };
        if let Some(expected) = rule.objection(value) {
            refuse!(Invalid, "invalid {what} setting '{}': expected {expected}, got {}", shown(name), quoted(value));
        }
    }
    match retry_problem(|key| definition.get(key)?.as_integer()) {
        Some(problem) => refuse!(Invalid, "invalid {what}: {problem}"),
        None => Ok(()),
    }
}

/// Integers are equal whatever their width, and a byte array equals text.
pub(crate) fn equivalent(first: Value, second: Value) -> bool {
    match (first, second) {
        (Value::Text(first) | Value::Bytes(first), Value::Text(second) | Value::Bytes(second)) => first == second,
        _ => first == second || first.as_integer().is_some_and(|number| Some(number) == second.as_integer()),
    }
}

pub(crate) fn check_same(
    name: &str,
    received: Option<Value>,
    current: Option<Value>,
    subject: &dyn Fn() -> String,
) -> Result<()> {
    if received.zip(current).map_or(received == current, |(received, current)| equivalent(received, current)) {
        return Ok(());
    }
    let [received, current] = [received, current].map(|value| value.map_or("none".to_owned(), quoted));
    refuse!(Invalid, "inequivalent arg '{name}' for {}: received {received} but current is {current}", subject())
}

/// A redeclare may not change, add or drop an argument that means something.
/// As in RabbitMQ, the consumer timeout is not compared.
pub(crate) fn check_same_queue_arguments(received: Table, current: Table, subject: &dyn Fn() -> String) -> Result<()> {
    if received == current {
        return Ok(());
    }
    KEYS.iter().filter(|(key, rule, _)| !matches!(rule, Rule::Ignored(_)) && *key != "consumer-timeout").try_for_each(
        |(key, rule, _)| match (argument(received, key), argument(current, key)) {
            (Some(received), Some(current)) if rule.reads_the_same(received, current) => Ok(()),
            (received, current) => check_same(&format!("x-{key}"), received, current, subject),
        },
    )
}

/// Where the value in effect comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Argument,
    Policy,
    OperatorPolicy,
}

/// The value in effect for a key: the lowest of a limit, otherwise the argument before the policies.
pub(crate) fn resolve<'a>(
    key: &str,
    argument: Option<Value<'a>>,
    policy: Option<&'a Policy>,
    operator_policy: Option<&'a Policy>,
) -> Option<(Value<'a>, Origin)> {
    let of = |policy: Option<&'a Policy>| policy?.definition.as_table().get(key);
    let candidates =
        [(argument, Origin::Argument), (of(operator_policy), Origin::OperatorPolicy), (of(policy), Origin::Policy)];
    let mut set = candidates.into_iter().filter_map(|(value, origin)| Some((value?, origin))).peekable();
    set.peek()?;
    match known(key.as_bytes()) {
        // A negative limit means none, and turns into a huge number here.
        Some((Rule::Limit(..), _)) => set.min_by_key(|(value, _)| value.as_integer().map(i64::cast_unsigned)),
        Some((Rule::Rate, _)) => set.min_by_key(|(value, _)| Reverse(DeliveryRate::new(*value).map(|it| it.interval))),
        _ => set.next(),
    }
}
