//! The ready messages of a queue: browse, search, inspect, replay, expire and discard.

use std::sync::Arc;

use axum::http::StatusCode;
use duemq_core::Right;
use duemq_management::browsing::{self, BrowseQuery, QueuedMessage};
use duemq_management::queues::QueueView;
use duemq_management::replay::{self, ReplayReport, Selection as Which};

use super::losses::Stock;
use super::queues::setting;
use super::{contents, deaths, links};
use crate::failure::{Failure, Result};
use crate::listing::PAGE_SIZE;
use crate::routes::{Done, Routes, done};
use crate::view::form::Form;
use crate::view::{Card, Column, Empty, Facts, Inline, Page, Search, Selection, Table, Tone, Width, format};
use crate::visit::Visit;

pub fn routes(routes: Routes) -> Routes {
    routes
        .page("/messages", browse)
        .page("/message", inspect)
        .form("/messages/replay", ask_replay, replay)
        .form("/messages/expire", ask_expire, expire)
        .form("/messages/discard", ask_discard, discard)
}

/// As far as one can tell from outside: a message keeps the TTL that its queue had when it came.
fn has_ttl(queue: &QueueView, item: &QueuedMessage) -> bool {
    setting(queue, "message-ttl").is_some() || item.message.properties.get("expiration").is_some()
}

async fn browse(visit: Arc<Visit>) -> Result<Page> {
    let (name, cursor) = (visit.name(), visit.query.given("cursor").map(String::from));
    let search = visit.query.given("search").map(str::trim);
    let query = BrowseQuery {
        cursor,
        limit: Some(PAGE_SIZE),
        truncate: Some(contents::GLIMPSE_BYTES),
        search: search.map(String::from),
    };
    let slice = browsing::list(&visit.api, &visit.who, &visit.vhost, name, &query).await?;
    let queue = visit.queue().await?;
    let (ready, has_ttl) = (queue.depth.messages_ready, slice.items.iter().any(|item| has_ttl(&queue, item)));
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
    let no_match = || Empty::new("Nothing matches", "The search needs the exact text, in the same case.");
    let empty = search.map_or(empty, |_| no_match().action("Show all", visit.about("/messages", name)));
    let mut table = Table::new(columns, slice.items.iter().zip(causes).map(row), empty);
    let buttons = may_replay.then_some(("Replay selected", "/messages/replay", Tone::Neutral)).into_iter();
    let buttons = buttons.chain(has_ttl.then_some(("Expire selected", "/messages/expire", Tone::Neutral)));
    let buttons = buttons.chain([("Discard selected", "/messages/discard", Tone::Bad)]).collect();
    table.selection = Some(Selection { subject: visit.kept(&["name"]), buttons });
    if search.is_some() && slice.next.is_some() {
        table.position = "Only a part of the queue has been searched. Next goes on.".into();
    }
    visit.turn_pages(&mut table, slice.next.as_deref());

    let lead = Inline::words([
        "Messages in".into(),
        visit.queue_link(name),
        "· Looking does not consume or reorder them.".into(),
    ]);
    // "All" would mean more than the search shows.
    let (is_whole, all) = (search.is_none(), |path| visit.href(path, &[("name", name), ("all", "1")]));
    let (kept, value) = (visit.kept(&["name"]), search.unwrap_or_default().to_owned());
    let field = Search { path: "/messages", kept, name: "search", value, label: "Text in a message", submit: "Search" };
    let note = if is_whole { "In the order of delivery" } else { "Only those that match, in the order of delivery" };
    Ok(Page::new(name, lead)
        .action_if(is_whole && may_replay, "Replay all", all("/messages/replay"), Tone::Accent)
        .action_if(is_whole && has_ttl, "Expire all now", all("/messages/expire"), Tone::Neutral)
        .action_if(is_whole && ready > 0, "Discard all", all("/messages/discard"), Tone::Bad)
        .with(Card::new(format!("{} ready", format::count(ready)), table).note(note).tool(field)))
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
    let queue = visit.queue().await?;
    Ok(page
        .action_if(has_ttl(&queue, &item), "Expire now", this("/messages/expire"), Tone::Neutral)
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
    let ready = visit.queue().await?.depth.messages_ready;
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

async fn ask_expire(visit: Arc<Visit>) -> Result<Form> {
    let queue = visit.queue().await?;
    let outcome = ["Each that has a TTL leaves".into(), Inline::code(visit.name())];
    let form = |fate: Vec<Inline>, many| {
        Form::confirm(format!("Expire {many}?"), "Expire now", outcome.into_iter().chain(fate))
    };
    let form = match setting(&queue, "dead-letter-exchange").and_then(|it| it.as_str()) {
        Some(name) => {
            form(vec!["and is dead-lettered to".into(), visit.exchange_link(name)], how_many(&visit).await?).harmless()
        }
        None => {
            form(vec!["and is lost, since this queue has no dead-letter exchange.".into()], how_many(&visit).await?)
        }
    };
    Ok(form.back(visit.about("/messages", visit.name())))
}

async fn expire(visit: Arc<Visit>) -> Result<Done> {
    let count = replay::expire(&visit.api, &visit.who, &visit.vhost, visit.name(), chosen(&visit)?).await?;
    done(visit.about("/messages", visit.name()), format!("Expired {}.", format::counted(count, "message")))
}

async fn ask_discard(visit: Arc<Visit>) -> Result<Form> {
    let outcome = [
        "Each is removed from".into(),
        Inline::code(visit.name()),
        "and not dead-lettered. This cannot be undone.".into(),
    ];
    let form = Form::confirm(format!("Discard {}?", how_many(&visit).await?), "Discard", outcome);
    let mut rest = Stock::of([&visit.queue().await?]);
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
