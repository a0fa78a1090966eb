//! What has happened to a schedule id, in words.

use duemq_management::schedule_history::{self, HistoryEvent};

use crate::failure::Result;
use crate::view::{Card, Inline, Path, Show, Tone};
use crate::visit::Visit;

fn tone(event: &HistoryEvent) -> Tone {
    match event.event {
        "released" => Tone::Good,
        "cancelled" => Tone::Warn,
        "undeliverable" => Tone::Bad,
        _ => Tone::Neutral,
    }
}

/// For example "cancelled by ann" and the time.
pub fn headline(event: &HistoryEvent) -> Inline {
    let user = event.user.iter().flat_map(|user| ["by".into(), Inline::name(user)]);
    Inline::words(
        [Inline::badge(event.event, tone(event))].into_iter().chain(user).chain(["·".into(), Inline::moment(event.at)]),
    )
}

/// The latest first. `None` if there is none.
pub async fn card(visit: &Visit, exchange: &str, id: &str) -> Result<Option<Card>> {
    let events = schedule_history::of(&visit.api, &visit.who, &visit.vhost, exchange, id).await?;
    let step = |event: &HistoryEvent| {
        let due = ["It was due".into(), Inline::time(event.due, Show::Full)];
        let lost = (event.event == "undeliverable")
            .then(|| Inline::link("It reached no queue: see the dead letters", visit.href("/dead-letters", &[])));
        (tone(event), headline(event), Inline::words(due.into_iter().chain(lost)))
    };
    Ok((!events.is_empty())
        .then(|| Card::new("History", Path(events.iter().map(step).collect())).note("The latest first")))
}
