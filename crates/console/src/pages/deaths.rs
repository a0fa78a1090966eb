//! Why a message died, in words, from its `x-death` and `x-undeliverable` headers.

use duemq_core::UNDELIVERABLE_QUEUE;
use duemq_management::browsing::QueuedMessage;
use serde_json::Value;

use crate::view::{Inline, Path, Show, Tone, format};
use crate::visit::Visit;

/// A reason as the headers have it, a word for it, and what it means.
const REASONS: [(&str, &str, &str); 9] = [
    ("rejected", "Rejected", "A consumer rejected it and did not ask for a requeue."),
    ("expired", "Expired", "Its time to live ran out."),
    ("maxlen", "Overflowed", "The queue was at its length limit."),
    ("delivery_limit", "Out of attempts", "It came back more often than the delivery limit allows."),
    ("no_route", "No route", "No binding of the exchange matches it. Add one, then replay it."),
    ("no_exchange", "No exchange", "The dead-letter exchange does not exist. Declare and bind it, then replay."),
    ("cycle", "Cycle", "It would have gone back to a queue where it had already died."),
    ("bad_delay", "Bad delay", "Its x-delay header cannot be read."),
    ("queue_full", "Queue full", "The queue was full and rejects publishes. Make room, then replay it."),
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

    fn time(&self) -> Option<u64> {
        self.entry["time"].as_u64().map(|seconds| seconds.saturating_mul(1000))
    }

    fn details(&self, visit: &Visit) -> Inline {
        let ttl = text(self.entry, "original-expiration")
            .parse()
            .ok()
            .map(|ms| format!("Its own TTL was {}.", format::span(ms)).into());
        let exchange = visit.exchange_link(text(self.entry, "exchange"));
        let repeats = self.entry["count"].as_u64() > Some(1);
        Inline::lines([
            Inline::words([self.wording().1.into()].into_iter().chain(ttl)),
            Inline::words(["Sent to".into(), exchange, "with the key".into(), Inline::code(self.routing_key())]),
            Inline::words(repeats.then(|| "First".into()).into_iter().chain(self.time().map(Inline::moment))),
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

/// The latest death, for a row.
pub fn cause(visit: &Visit, queue: &str, message: &QueuedMessage) -> Option<Inline> {
    let death = deaths(queue, message).into_iter().next()?;
    let time = death.time().map(|time| Inline::muted(Inline::time(time, Show::Full)));
    Some(Inline::lines([death.headline(visit)].into_iter().chain(time)))
}

/// From the first death to the queue where the message is now.
pub fn path(visit: &Visit, queue: &str, message: &QueuedMessage) -> Option<Path> {
    let deaths = deaths(queue, message);
    let replay = match deaths.first()?.entry["queue"].as_str() {
        Some(target) => Inline::words(["A replay puts it back in".into(), visit.queue_link(target)]),
        None => "A replay lets the exchange route it again.".into(),
    };
    let steps = deaths.iter().rev().map(|death| (death.tone, death.headline(visit), death.details(visit)));
    let now = Inline::words([Inline::badge("Now", Tone::Accent), "in".into(), visit.queue_link(queue)]);
    Some(Path(steps.chain([(Tone::Accent, now, replay)]).collect()))
}
