//! The ready messages of a queue: browse, inspect, replay and discard.

use std::sync::Arc;

use axum::http::StatusCode;
use duemq_core::Right;
use duemq_management::browsing::{self, BrowseQuery, QueuedMessage};
use duemq_management::queues;
use duemq_management::replay::{self, ReplayReport, Selection as Which};

use super::losses::Stock;
use super::{contents, deaths, links};
use crate::failure::{Failure, Result};
use crate::listing::PAGE_SIZE;
use crate::routes::{Done, Routes, done};
use crate::view::form::Form;
use crate::view::{Card, Column, Empty, Facts, Inline, Page, Selection, Table, Tone, Width, format};
use crate::visit::Visit;

pub fn routes(routes: Routes) -> Routes {
    routes.page("/messages", browse).page("/message", inspect).form("/messages/replay", ask_replay, replay).form(
        "/messages/discard",
        ask_discard,
        discard,
    )
}

async fn browse(visit: Arc<Visit>) -> Result<Page> {
    let (name, cursor) = (visit.name(), visit.query.given("cursor").map(String::from));
    let query = BrowseQuery { cursor, limit: Some(PAGE_SIZE), truncate: Some(contents::GLIMPSE_BYTES), search: None };
    let slice = browsing::list(&visit.api, &visit.who, &visit.vhost, name, &query).await?;
    let ready = queues::get(&visit.api, &visit.who, &visit.vhost, name).await?.queue.depth.messages_ready;
    let causes: Vec<_> = slice.items.iter().map(|item| deaths::cause(&visit, name, item)).collect();
    let has_dead = slice.items.iter().any(|item| deaths::is_dead(name, item));
    let may_replay = has_dead && visit.rights.allow_some(Right::Write);
    let row = |(item, cause): (&QueuedMessage, Option<Inline>)| {
        let open = visit.href("/message", &[("name", name), ("position", &item.position)]);
        vec![
            Inline::Pick(item.position.clone()),
            contents::glimpse(&item.message),
            Inline::code(&item.message.routing_key),
            cause.unwrap_or_else(|| {
                Inline::words([
                    visit.exchange_link(&item.message.exchange),
                    links::flags([(item.redelivered, "redelivered")]),
                ])
            }),
            format::bytes(item.message.payload_bytes as u64).into(),
            Inline::Button("Inspect", open, Tone::Neutral),
        ]
    };
    let origin = Column::text(if has_dead { "Why it is here" } else { "Exchange" });
    let columns = [
        Column::PICK,
        Column::text("Payload"),
        Column::text("Routing key"),
        origin,
        Column::number("Size"),
        Column::ACTIONS,
    ];
    let empty =
        Empty::new("No messages are ready", "Those that a consumer holds, or that wait for a retry, are not shown.")
            .action("Back to the queue", visit.about("/queue", name));
    let mut table = Table::new(columns, slice.items.iter().zip(causes).map(row), empty);
    let buttons = may_replay.then_some(("Replay selected", "/messages/replay", Tone::Neutral)).into_iter();
    let buttons = buttons.chain([("Discard selected", "/messages/discard", Tone::Bad)]).collect();
    table.selection = Some(Selection { subject: visit.kept(&["name"]), buttons });
    visit.turn_pages(&mut table, slice.next.as_deref());

    let lead = Inline::words([
        "Messages in".into(),
        visit.queue_link(name),
        "· Looking does not consume or reorder them.".into(),
    ]);
    let (mut page, all) = (Page::new(name, lead), |path| visit.href(path, &[("name", name), ("all", "1")]));
    if may_replay {
        page = page.action("Replay all", all("/messages/replay"), Tone::Accent);
    }
    if ready > 0 {
        page = page.action("Discard all", all("/messages/discard"), Tone::Bad);
    }
    Ok(page.with(Card::new(format!("{} ready", format::count(ready)), table).note("In the order of delivery")))
}

async fn inspect(visit: Arc<Visit>) -> Result<Page> {
    let (name, position) = (visit.name(), visit.query.get("position"));
    let item = browsing::get(&visit.api, &visit.who, &visit.vhost, name, position, contents::MOST_TEXT_BYTES).await?;
    let (message, this) = (&item.message, |path| visit.href(path, &[("name", name), ("pick", position)]));
    let lead = Inline::words(["Ready in".into(), Inline::link(name, visit.about("/messages", name))]);
    let (page, path) = (Page::new("Message", lead), deaths::path(&visit, name, &item));
    let properties = contents::properties(&message.properties, path.is_some());
    let page = match path {
        Some(path) => {
            let is_dead = deaths::is_dead(name, &item);
            let may_replay = is_dead && visit.rights.allow_some(Right::Write);
            page.action_if(may_replay, "Replay", this("/messages/replay"), Tone::Accent)
                .with(Card::new(if is_dead { "Why it is here" } else { "Where it has been" }, path).width(Width::Half))
        }
        None => {
            let facts = Facts::default()
                .with("Exchange", visit.exchange_link(&message.exchange))
                .with("Routing key", Inline::code(&message.routing_key))
                .with("Delivered before", if item.redelivered { "Yes" } else { "No" });
            page.with(Card::new("Route", facts).width(Width::Half))
        }
    };
    Ok(page
        .action("Discard", this("/messages/discard"), Tone::Bad)
        .with(properties.width(Width::Half))
        .with(contents::payload(&message.payload, message.payload_encoding, message.payload_bytes)))
}

fn chosen(visit: &Visit) -> Result<Which> {
    match visit.query.all("pick").map(String::from).collect::<Vec<_>>() {
        picked if !picked.is_empty() => Ok(Which::Positions(picked)),
        _ if visit.query.is_set("all") => Ok(Which::All),
        _ => Err(Failure::new(StatusCode::BAD_REQUEST, "No message is selected. Tick at least one first.")),
    }
}

async fn how_many(visit: &Visit) -> Result<String> {
    let ready = queues::get(&visit.api, &visit.who, &visit.vhost, visit.name()).await?.queue.depth.messages_ready;
    Ok(match chosen(visit)? {
        Which::All => format!("all ready messages (now {})", format::count(ready)),
        Which::Positions(picked) => format::counted(picked.len() as u64, "message"),
    })
}

async fn ask_replay(visit: Arc<Visit>) -> Result<Form> {
    let outcome = "and goes back to the queue where it last died. An undeliverable one is routed again. One that cannot move stays.";
    let outcome = ["Each leaves".into(), Inline::code(visit.name()), outcome.into()];
    let form = Form::confirm(format!("Replay {}?", how_many(&visit).await?), "Replay", outcome);
    Ok(form.harmless().back(visit.about("/messages", visit.name())))
}

fn account(report: ReplayReport) -> String {
    let others = [
        (report.gone, "had already left the queue"),
        (report.no_origin, "stayed, not being dead letters"),
        (report.no_target, "stayed, because the target is missing or has no route"),
        (report.target_full, "stayed, because the target is full"),
        (report.forbidden, "stayed, because you may not write to the target"),
    ];
    let others = others
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, fate)| format!(" {} {fate}.", format::count(count)));
    format!("Replayed {}.{}", format::counted(report.replayed, "message"), others.collect::<String>())
}

async fn replay(visit: Arc<Visit>) -> Result<Done> {
    let report = replay::replay(&visit.api, &visit.who, &visit.vhost, visit.name(), chosen(&visit)?).await?;
    let stayed = report.no_origin + report.no_target + report.target_full + report.forbidden;
    done(visit.about("/messages", visit.name()), account(report)).map(|done| done.warn_if(stayed > 0))
}

async fn ask_discard(visit: Arc<Visit>) -> Result<Form> {
    let outcome = [
        "Each is removed from".into(),
        Inline::code(visit.name()),
        "and not dead-lettered. This cannot be undone.".into(),
    ];
    let form = Form::confirm(format!("Discard {}?", how_many(&visit).await?), "Discard", outcome);
    let mut rest = Stock::of([&queues::get(&visit.api, &visit.who, &visit.vhost, visit.name()).await?.queue]);
    rest.ready = 0;
    let rest = rest.in_words().filter(|_| visit.query.is_set("all"));
    let rest =
        rest.map(|rest| format!("This leaves {rest} in the queue. A purge takes all that no consumer has.").into());
    Ok(form.warnings(rest).back(visit.about("/messages", visit.name())))
}

async fn discard(visit: Arc<Visit>) -> Result<Done> {
    let count = replay::discard(&visit.api, &visit.who, &visit.vhost, visit.name(), chosen(&visit)?).await?;
    done(visit.about("/messages", visit.name()), format!("Discarded {}.", format::counted(count, "message")))
}
