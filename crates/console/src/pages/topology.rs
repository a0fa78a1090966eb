//! Pictures of the way from exchange to queue to dead-letter exchange to queue, with the waits on it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use duemq_core::Right;
use duemq_management::Role;
use duemq_management::queues::QueueView;
use duemq_wire::printable;
use serde_json::Value;

use super::flow::{Fault, Flow, Outlet, Place, Survey, Way, spread};
use super::queues::{retry_steps, setting};
use super::{Section, exchanges};
use crate::failure::Result;
use crate::view::graph::{Edge, Graph, Node, NodeKind};
use crate::view::{Card, Column, Empty, Inline, Page, Search, Table, Tone, format, notice};
use crate::visit::Visit;

pub const SECTION: Section = Section {
    label: "Topology",
    group: None,
    icon: "M1.5 7h4v4h-4zM12.5 2h4v4h-4zM12.5 12h4v4h-4zM5.5 9H9M12.5 4H9v10h3.5",
    path: "/topology",
    role: Role::Management,
    needs_vhost: true,
    routes: |routes| routes.page("/topology", show),
};

const MOST_PICTURES: usize = 8;
const MOST_BOXES: usize = 16;
const MOST_ARROWS: usize = 48;
const MOST_FAULTS: usize = 10;

async fn show(visit: Arc<Visit>) -> Result<Page> {
    let survey = Survey::take(&visit).await?;
    let (flow, around) = (survey.flow(&visit).await?, visit.query.get("around"));
    let search = Search {
        path: "/topology",
        kept: visit.kept(&[]),
        name: "around",
        value: around.into(),
        label: "Queue or exchange",
        submit: "Show",
    };
    let page =
        Page::new("Topology", "Exchanges are round and queues square. Dashed arrows carry dead letters.").tool(search);
    if !around.is_empty() {
        return Ok(match starts(&flow, around) {
            starts if starts.is_empty() => page.with(notice(Tone::Warn, "No queue or exchange has that in its name.")),
            starts => {
                let places = neighbourhood(&flow, starts);
                page.with_all(faults(&visit, &flow, |it| places.contains(&Place::Queue(&it.queue.name))))
                    .with(picture(&visit, &flow, &places))
            }
        });
    }
    let groups = groups(&flow);
    let page = page
        .with_all(faults(&visit, &flow, |_| true))
        .with_all(groups.iter().take(MOST_PICTURES).map(|it| picture(&visit, &flow, it)));
    Ok(match groups.len() {
        0 => {
            let empty = Empty::new(
                "Nothing is connected yet",
                "Bind a queue to an exchange, or give it a dead-letter exchange, and the way appears here.",
            );
            page.with(Card::new(
                "Routes",
                Table::new([], [], empty.action("Go to the queues", visit.href("/queues", &[]))),
            ))
        }
        1..=MOST_PICTURES => page,
        all => page.with(notice(
            Tone::Neutral,
            format!(
                "These are {MOST_PICTURES} of {} separate routes. Enter a name above to see another.",
                format::count(all as u64)
            ),
        )),
    })
}

/// What has exactly this name, or else the first that has it as a part.
fn starts<'a>(flow: &Flow<'a>, wanted: &str) -> Vec<Place<'a>> {
    let all =
        || flow.exchanges.keys().map(|it| Place::Exchange(it)).chain(flow.queues.keys().map(|it| Place::Queue(it)));
    let (exact, part) =
        (all().filter(|place| place.name() == wanted).collect::<Vec<_>>(), wanted.trim().to_lowercase());
    if exact.is_empty() {
        all().filter(|place| place.name().to_lowercase().contains(&part)).min().into_iter().collect()
    } else {
        exact
    }
}

/// What leads to these places and what they lead to, without their siblings.
fn neighbourhood<'a>(flow: &Flow<'a>, starts: Vec<Place<'a>>) -> Vec<Place<'a>> {
    let mut places = spread(starts.clone(), MOST_BOXES / 2, |place| flow.before(place));
    let onward = spread(starts, MOST_BOXES, |place| flow.after(place));
    places.extend(onward.into_iter().filter(|place| !places.contains(place)).collect::<Vec<_>>());
    places.truncate(MOST_BOXES);
    places
}

/// For each part of the graph that hangs together, what to draw of it. Those with faults come first.
fn groups<'a>(flow: &Flow<'a>) -> Vec<Vec<Place<'a>>> {
    let (mut groups, mut seen) = (Vec::new(), HashSet::new());
    let faulty = flow.outlets.iter().filter(|it| it.fault.is_some()).map(|it| Place::Queue(&it.queue.name));
    for start in faulty.chain(flow.arrows.keys().map(|(from, ..)| *from)) {
        if !seen.contains(&start) {
            let group = spread([start], usize::MAX, |place| flow.after(place).iter().chain(flow.before(place)));
            seen.extend(group.iter().copied());
            groups.push(if group.len() <= MOST_BOXES { group } else { sample(flow, group[0]) });
        }
    }
    groups
}

/// A part of a large group that follows a few ways to their ends, and not the first step of many.
fn sample<'a>(flow: &Flow<'a>, start: Place<'a>) -> Vec<Place<'a>> {
    const BRANCHES: usize = 4;
    spread([start], MOST_BOXES, |place| {
        flow.after(place).iter().take(BRANCHES).chain(flow.before(place).iter().take(1))
    })
}

fn queue_notes(queue: &QueueView) -> Vec<String> {
    let span = |key| setting(queue, key).and_then(Value::as_u64).map(format::span);
    let waits = [
        span("message-ttl").map(|ttl| format!("TTL {ttl}")),
        retry_steps(queue)
            .or(span("delayed-retry-min"))
            .map(|rest| format!("retry after {}", format::shortened(&rest, 20))),
        queue.paused.then(|| "paused".into()),
    ];
    waits.into_iter().flatten().chain([format!("{} ready", format::count(queue.depth.messages_ready))]).collect()
}

fn node(visit: &Visit, flow: &Flow, place: Place) -> Node {
    let (kind, notes, path) = match place {
        Place::Queue(name) if let Some(queue) = flow.queues.get(name) => {
            (NodeKind::Queue, queue_notes(queue), Some("/queue"))
        }
        Place::Exchange(name) if let Some(exchange) = flow.exchanges.get(name) => {
            let held =
                (exchange.messages_delayed > 0).then(|| format!("holds {}", format::count(exchange.messages_delayed)));
            (
                NodeKind::Exchange,
                [exchanges::kind(exchange)]
                    .into_iter()
                    .chain(held)
                    .chain(exchange.paused.then(|| "paused".into()))
                    .collect(),
                Some("/exchange"),
            )
        }
        Place::Queue(_) => (NodeKind::Missing, vec!["missing queue".into()], None),
        Place::Exchange(_) => (NodeKind::Missing, vec!["missing exchange".into()], None),
    };
    Node {
        kind,
        name: printable(place.name().as_bytes()),
        notes,
        href: path.map(|path| visit.about(path, place.name())),
    }
}

fn picture<'a>(visit: &Visit, flow: &Flow<'a>, places: &[Place<'a>]) -> Card {
    let index: HashMap<_, _> = places.iter().copied().zip(0..).collect();
    let fault = |from| flow.outlets.iter().find(|it| Place::Queue(&it.queue.name) == from).and_then(|it| it.fault);
    let inside = flow.arrows.iter().filter_map(|((from, to, way), keys)| {
        let (ends, key) = ((*index.get(from)?, *index.get(to)?), printable(keys.first().unwrap_or(&"").as_bytes()));
        let (label, tone) = match (way, keys.len()) {
            (Way::Binding, ..=1) => (key, Tone::Neutral),
            (Way::Binding, count) => (format!("{} +{}", format::shortened(&key, 12), count - 1), Tone::Neutral),
            (Way::Alternate, _) => ("if unroutable".into(), Tone::Neutral),
            (Way::DeadLetter, count) => match fault(*from) {
                Some(Fault::NoRoute(_)) => ("no route".into(), Tone::Bad),
                Some(Fault::Loop) => ("only back".into(), Tone::Bad),
                fault => {
                    (if count == 0 { "dead letters".into() } else { key }, fault.map_or(Tone::Warn, |_| Tone::Bad))
                }
            },
        };
        Some(Edge { from: ends.0, to: ends.1, label, tone })
    });
    let mut edges: Vec<_> = inside.collect();
    let neighbours = places.iter().flat_map(|place| flow.after(*place).iter().chain(flow.before(*place)));
    let hidden =
        neighbours.filter(|place| !index.contains_key(place)).count() + edges.len().saturating_sub(MOST_ARROWS);
    edges.truncate(MOST_ARROWS);
    let graph = Graph::new(places.iter().map(|place| node(visit, flow, *place)).collect(), &edges);
    let card = Card::new(format!("Around {}", format::shortened(&printable(places[0].name().as_bytes()), 60)), graph);
    if hidden == 0 {
        card
    } else {
        card.note(format!(
            "Leaves out {}. Enter a name above to see its own way.",
            format::counted(hidden as u64, "more arrow")
        ))
    }
}

/// What is wrong, and the button that mends it.
fn explain(visit: &Visit, exchange: &str, fault: Fault) -> [Inline; 2] {
    let badge = |text| Inline::badge(text, Tone::Bad);
    let bind = |key| {
        let is_allowed = !exchange.is_empty() && visit.may_use_exchange(Right::Read, exchange);
        let href = visit.href("/bindings/new", &[("exchange", exchange), ("key", key)]);
        Inline::button_if(is_allowed && visit.rights.allow_some(Right::Write), "Add a binding", href, Tone::Neutral)
    };
    match fault {
        Fault::NoExchange => {
            let (is_allowed, href) =
                (visit.may_use_exchange(Right::Configure, exchange), visit.about("/exchanges/new", exchange));
            let problem = Inline::words([badge("Missing"), "There is no exchange".into(), Inline::code(exchange)]);
            [problem, Inline::button_if(is_allowed, "Declare it", href, Tone::Neutral)]
        }
        Fault::NoRoute(key) => {
            let (what, key) = (key.map_or("anything".into(), Inline::code), key.unwrap_or_default());
            let problem =
                Inline::words([badge("No route"), visit.exchange_link(exchange), "has no queue for".into(), what]);
            let is_allowed = visit.may_use_queue(Right::Configure, key);
            let declare =
                Inline::button_if(is_allowed, "Declare the queue", visit.about("/queues/new", key), Tone::Neutral);
            [problem, if exchange.is_empty() { declare } else { bind(key) }]
        }
        Fault::Loop => {
            let text =
                "leads only back to this queue. What is rejected returns at once, and the rest is undeliverable.";
            [Inline::words([badge("Loop"), visit.exchange_link(exchange), text.into()]), bind("")]
        }
    }
}

/// The dead-letter settings that lead nowhere, among those that are `wanted`.
pub fn faults(visit: &Visit, flow: &Flow, wanted: impl Fn(&Outlet) -> bool) -> Option<Card> {
    let faulty: Vec<_> = flow.outlets.iter().filter(|it| wanted(it)).filter_map(|it| Some((it, it.fault?))).collect();
    let rows = faulty.iter().take(MOST_FAULTS).map(|(Outlet { queue, exchange, .. }, fault)| {
        [visit.queue_link(&queue.name)].into_iter().chain(explain(visit, exchange, *fault)).collect()
    });
    let table = Table::new([Column::text("Queue"), Column::text("Problem"), Column::ACTIONS], rows, Empty::new("", ""));
    let cut = if faulty.len() > MOST_FAULTS { format!(" These are the first {MOST_FAULTS}.") } else { String::new() };
    let card = Card::new(
        format!("Dead letters of {} have nowhere to go", format::counted(faulty.len() as u64, "queue")),
        table,
    );
    (!faulty.is_empty()).then(|| {
        card.note(format!(
            "Until that is fixed, they are kept as undeliverable, or wait in an at-least-once queue.{cut}"
        ))
    })
}
