//! Why a message died, in words, from its `x-death` and `x-undeliverable` headers.

use duemq_core::UNDELIVERABLE_QUEUE;
use duemq_management::browsing::QueuedMessage;
use serde_json::Value;

use crate::view::{Inline, Path, Show, Tone, format};
use crate::visit::Visit;

/// A reason as the headers have it, a word for it, and what it means.
const REASONS: [(&str, &str, &str); 10] = [
    ("rejected", "Rejected", "A consumer rejected it and did not ask for a requeue."),
    ("expired", "Expired", "Its time to live ran out."),
    ("maxlen", "Overflowed", "The queue was at its length limit."),
    ("delivery_limit", "Out of attempts", "It came back more often than the delivery limit allows."),
    ("no_route", "No route", "No binding of the exchange matches it. Add one, then replay it."),
    ("no_exchange", "No exchange", "The dead-letter exchange does not exist. Declare and bind it, then replay."),
    ("cycle", "Cycle", "It would have gone back to a queue where it had already died."),
    ("bad_delay", "Bad delay", "Its x-delay header cannot be read."),
    ("queue_full", "Queue full", "The queue was full and rejects publishes. Make room, then replay it."),
    (
        "in_doubt",
        "In doubt",
        "A repair could not tell whether it had fired or was cancelled. Check before you replay it.",
    ),
];

fn text<'v>(entry: &'v Value, name: &str) -> &'v str {
    entry[name].as_str().unwrap_or_default()
}

/// One event in a message's life.
struct Death<'v> {
    entry: &'v Value,
    tone: Tone,
}

impl Death<'_> {
    fn wording(&self) -> (&str, &str) {
        let reason = text(self.entry, "reason");
        REASONS.iter().find(|it| it.0 == reason).map_or((reason, ""), |it| (it.1, it.2))
    }

    fn headline(&self, visit: &Visit) -> Inline {
        let place = match self.entry["queue"].as_str() {
            Some(queue) => ["in".into(), visit.queue_link(queue)],
            None => ["at".into(), visit.exchange_link(text(self.entry, "exchange"))],
        };
        let times =
            self.entry["count"].as_u64().filter(|count| *count > 1).map(|count| format::counted(count, "time").into());
        Inline::words([Inline::badge(self.wording().0, self.tone)].into_iter().chain(place).chain(times))
    }

    fn routing_key(&self) -> &str {
        self.entry["routing-keys"][0].as_str().unwrap_or(text(self.entry, "routing-key"))
    }

    /// As in RabbitMQ, the header keeps only the first time of each kind of death in each queue.
    fn when(&self, show: impl Fn(u64) -> Inline) -> Option<Inline> {
        let time = show(self.entry["time"].as_u64()?.saturating_mul(1000));
        Some(if self.entry["count"].as_u64() > Some(1) { Inline::words(["The first was".into(), time]) } else { time })
    }

    fn details(&self, visit: &Visit) -> Inline {
        let ttl = text(self.entry, "original-expiration")
            .parse()
            .ok()
            .map(|ms| format!("Its own TTL was {}.", format::span(ms)).into());
        let exchange = visit.exchange_link(text(self.entry, "exchange"));
        Inline::lines([
            Inline::words([self.wording().1.into()].into_iter().chain(ttl)),
            Inline::words(["Sent to".into(), exchange, "with the key".into(), Inline::code(self.routing_key())]),
            self.when(Inline::moment).unwrap_or_default(),
        ])
    }
}

/// The latest first. Headers that a publisher sent along are not history.
fn deaths<'m>(queue: &str, message: &'m QueuedMessage) -> Vec<Death<'m>> {
    let headers = &message.message.properties["headers"];
    let note = headers.get("x-undeliverable").filter(|_| queue == UNDELIVERABLE_QUEUE);
    let history = headers["x-death"].as_array().filter(|_| message.dead_lettered).into_iter().flatten();
    note.map(|entry| Death { entry, tone: Tone::Bad })
        .into_iter()
        .chain(history.map(|entry| Death { entry, tone: Tone::Warn }))
        .collect()
}

/// Whether it is somewhere else than where it last died. If not, it was replayed or routed back, and is alive.
pub fn is_dead(queue: &str, message: &QueuedMessage) -> bool {
    deaths(queue, message).first().is_some_and(|death| death.entry["queue"] != queue)
}

/// The latest death, for a row.
pub fn cause(visit: &Visit, queue: &str, message: &QueuedMessage) -> Option<Inline> {
    let death = deaths(queue, message).into_iter().next()?;
    if !is_dead(queue, message) {
        let earlier = Inline::muted(format!("{} here before", death.wording().0));
        return Some(Inline::words([Inline::badge("Back again", Tone::Good), earlier]));
    }
    let time = death.when(|time| Inline::time(time, Show::Full)).map(Inline::muted);
    Some(Inline::lines([death.headline(visit)].into_iter().chain(time)))
}

/// From the first death to the queue where the message is now.
pub fn path(visit: &Visit, queue: &str, message: &QueuedMessage) -> Option<Path> {
    let deaths = deaths(queue, message);
    let outlook = match deaths.first()?.entry["queue"].as_str() {
        Some(target) if target == queue => "It was replayed or routed back, and is delivered like any other.".into(),
        Some(target) => Inline::words(["A replay puts it back in".into(), visit.queue_link(target)]),
        None if deaths[0].entry["queues"].is_array() => "A replay gives it to the queues that refused it.".into(),
        None => "A replay lets the exchange route it again.".into(),
    };
    let steps = deaths.iter().rev().map(|death| (death.tone, death.headline(visit), death.details(visit)));
    let now = Inline::words([Inline::badge("Now", Tone::Accent), "in".into(), visit.queue_link(queue)]);
    Some(Path(steps.chain([(Tone::Accent, now, outlook)]).collect()))
}
