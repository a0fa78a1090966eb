//! The queues where dead letters and undeliverable messages end up.

use std::cmp::Reverse;
use std::sync::Arc;

use duemq_core::{Right, UNDELIVERABLE_QUEUE};
use duemq_management::Role;
use duemq_management::queues::QueueView;

use super::flow::{Place, Survey};
use super::{Section, links, topology};
use crate::failure::Result;
use crate::view::{Column, Empty, Inline, Page, Tone};
use crate::visit::Visit;

pub const SECTION: Section = Section {
    label: "Dead letters",
    group: None,
    icon: "M9.5 14H2V4h14v5M2 4.5l7 5 7-5M12.5 12l3.5 3.5M16 12l-3.5 3.5",
    path: "/dead-letters",
    role: Role::Management,
    needs_vhost: true,
    routes: |routes| routes.page("/dead-letters", show),
};

async fn show(visit: Arc<Visit>) -> Result<Page> {
    let survey = Survey::take(&visit).await?;
    let flow = survey.flow(&visit).await?;
    let mut queues: Vec<_> = flow
        .graves()
        .filter(|it| *it != UNDELIVERABLE_QUEUE)
        .chain([UNDELIVERABLE_QUEUE])
        .filter_map(|name| flow.queues.get(name).copied())
        .collect();
    queues.sort_by_key(|queue| (queue.name != UNDELIVERABLE_QUEUE, Reverse(queue.depth.messages_ready)));
    let row = |queue: &&QueueView| {
        let sources = flow.dead_letter_sources(Place::Queue(&queue.name));
        let origin = match sources.is_empty() {
            true => Inline::words([Inline::badge("Undeliverable", Tone::Bad), "had nowhere else to go".into()]),
            false => Inline::lines(links::some_of(sources.into_iter(), |name| visit.queue_link(name))),
        };
        let (may_read, review) = (visit.may_use_queue(Right::Read, &queue.name), visit.about("/messages", &queue.name));
        vec![
            if may_read { Inline::link(&queue.name, review.clone()) } else { visit.queue_link(&queue.name) },
            origin,
            Inline::count(queue.depth.messages_ready),
            Inline::rate(queue.message_stats.clone().unwrap_or_default().publish_details.rate),
            Inline::count(queue.consumers as u64),
            Inline::button_if(may_read, "Review", review, Tone::Neutral),
        ]
    };
    let (text, number) = (Column::text, Column::number);
    let columns =
        [text("Queue"), text("Comes from"), number("Ready"), number("In"), number("Consumers"), Column::ACTIONS];
    let advice = "Give a queue a dead-letter exchange, with an argument or a policy, and bind a queue to that. What expires, overflows or is rejected then shows here.";
    let empty = Empty::new("No dead letters", advice).action("Go to the queues", visit.href("/queues", &[]));
    let card = visit.list("queue", &visit.page_of(queues, |queue| queue.name.clone())?, columns, row, empty);
    let page = Page::new(
        "Dead letters",
        "The queues that they reach. Review one to see why each message died, and to replay or discard it.",
    );
    Ok(page.with(card).with_all(topology::faults(&visit, &flow, |_| true)))
}
