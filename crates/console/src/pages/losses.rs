//! What a removal takes with it, for the question that comes first.

use std::collections::BTreeSet;

use duemq_management::queues::QueueView;

use super::flow::{Place, Survey, Way};
use super::links;
use crate::failure::Result;
use crate::view::{Inline, format};
use crate::visit::Visit;

/// The messages in some queues, by where they are.
#[derive(Default)]
pub struct Stock {
    pub ready: u64,
    pub unacknowledged: u64,
    resting: u64,
    stuck: u64,
}

impl Stock {
    pub fn of<'q>(queues: impl IntoIterator<Item = &'q QueueView>) -> Self {
        queues.into_iter().fold(Self::default(), |sum, it| Self {
            ready: sum.ready + it.depth.messages_ready,
            unacknowledged: sum.unacknowledged + it.depth.messages_unacknowledged,
            resting: sum.resting + it.messages_delayed,
            stuck: sum.stuck + it.messages_dlx,
        })
    }

    /// `None` if there are none.
    pub fn in_words(&self) -> Option<String> {
        let kinds = [
            (self.ready, "ready message", ""),
            (self.unacknowledged, "unacknowledged message", ""),
            (self.resting, "message", " resting for a retry"),
            (self.stuck, "stuck dead letter", ""),
        ];
        let parts = kinds.iter().filter(|it| it.0 > 0).map(|(count, noun, rest)| format::counted(*count, noun) + rest);
        Some(format::listed(&parts.collect::<Vec<_>>())).filter(|text| !text.is_empty())
    }
}

fn warning(start: &str, names: BTreeSet<&str>, link: impl Fn(&str) -> Inline, end: &str) -> Option<Inline> {
    let words = [start.into(), links::some_in_a_row(names.iter().copied(), link), end.into()];
    (!names.is_empty()).then(|| Inline::words(words))
}

/// Who sends dead letters or unroutable messages to this place, or through it. With a `next` place, only those
/// dead letters count that can go on to there.
pub async fn dependents(visit: &Visit, place: Place<'_>, next: Option<Place<'_>>) -> Result<Vec<Inline>> {
    let survey = Survey::take(visit).await?;
    let flow = survey.flow(visit).await?;
    let mut senders = flow.dead_letter_sources(place);
    if let Some(onward) = next.map(|next| flow.dead_letter_sources(next)) {
        senders.retain(|sender| onward.contains(sender));
    }
    let arrows = flow.arrows.keys().filter(|(_, to, way)| (*to, *way, next) == (place, Way::Alternate, None));
    let fate = "come this way. With no other route, they become undeliverable, or wait in an at-least-once queue.";
    let dead = warning("Dead letters of", senders, |name| visit.queue_link(name), fate);
    let exchanges = arrows.map(|(from, ..)| from.name()).collect();
    let unroutable = warning("What", exchanges, |name| visit.exchange_link(name), "cannot route comes here.");
    Ok(dead.into_iter().chain(unroutable).collect())
}
