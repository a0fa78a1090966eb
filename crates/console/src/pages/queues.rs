//! Queues: list, inspect, declare, purge and delete.

use std::sync::Arc;

use duemq_management::bindings::BindingFilter;
use duemq_management::queues::{self, DeleteOnly, NewQueue, QueueView, Setting};
use duemq_management::{MessageStats, Role};
use serde_json::Value;

use super::{Section, bindings, connections, links, messages, publishing};
use crate::failure::Result;
use crate::routes::{Done, done};
use crate::view::form::{Field, Form};
use crate::view::{Card, Column, Empty, Html, Inline, Page, Table, Tile, Tiles, Tone, format};
use crate::visit::Visit;

pub const SECTION: Section = Section {
    label: "Queues",
    group: None,
    icon: "M2 5h14v8H2zM6.7 5v8M11.3 5v8",
    path: "/queues",
    role: Role::Management,
    needs_vhost: true,
    routes: |routes| {
        messages::routes(routes)
            .page("/queues", list)
            .page("/queue", show)
            .form("/queues/new", ask_new, declare)
            .form("/queue/purge", ask_purge, purge)
            .form("/queue/delete", ask_delete, delete)
            .form("/publish", publishing::ask, publishing::publish)
    },
};

/// The settings that are lengths of time.
const SPANS: [&str; 5] = ["message-ttl", "expires", "consumer-timeout", "delayed-retry-min", "delayed-retry-max"];

pub fn setting<'q>(queue: &'q QueueView, key: &str) -> Option<&'q Value> {
    queue.effective_settings.get(key).map(|setting| &setting.value)
}

fn features(queue: &QueueView) -> Inline {
    let ttl = setting(queue, "message-ttl").and_then(Value::as_u64).map(|ttl| format!("TTL {}", format::span(ttl)));
    links::flags([
        (queue.kind != "classic", queue.kind),
        (!queue.durable, "transient"),
        (queue.exclusive, "exclusive"),
        (queue.auto_delete, "auto-delete"),
        (ttl.is_some(), ttl.as_deref().unwrap_or_default()),
        (setting(queue, "max-length").or(setting(queue, "max-length-bytes")).is_some(), "limit"),
        (setting(queue, "dead-letter-exchange").is_some(), "dead-letters"),
    ])
}

async fn list(visit: Arc<Visit>) -> Result<Page> {
    let page = queues::list(&visit.api, &visit.who, Some(&visit.vhost), &visit.list_query()?).await?;
    let figure = |title, field| visit.sorting(Column::number(title), field);
    let columns = [
        visit.sorting(Column::text("Name"), "name"),
        Column::text("Features"),
        figure("Ready", "messages_ready"),
        figure("Unacked", "messages_unacknowledged"),
        figure("Consumers", "consumers"),
        figure("In", "message_stats.publish_details.rate"),
        figure("Out", "message_stats.deliver_get_details.rate"),
        figure("Size", "message_bytes"),
    ];
    let row = |queue: &QueueView| {
        let stats = queue.message_stats.clone().unwrap_or_default();
        vec![
            visit.queue_link(&queue.name),
            features(queue),
            Inline::count(queue.depth.messages_ready),
            Inline::count(queue.depth.messages_unacknowledged),
            Inline::count(queue.consumers as u64),
            Inline::rate(stats.publish_details.rate),
            Inline::rate(stats.deliver_get_details.rate),
            Inline::muted(format::bytes(queue.message_bytes)),
        ]
    };
    let new = visit.href("/queues/new", &[]);
    let empty = Empty::new("No queues yet", "Clients declare their own, or you can declare one here.")
        .action("Declare a queue", new.clone());
    let card = visit.list("queue", &page, columns, row, empty);
    Ok(Page::new("Queues", "Sort by Ready to find a backlog").action("New queue", new, Tone::Accent).live([card]))
}

fn tiles(queue: &QueueView) -> Tiles {
    let MessageStats {
        publish_details,
        deliver_get_details,
        expire,
        expire_details,
        dead_letter,
        dead_letter_details,
        ..
    } = queue.message_stats.clone().unwrap_or_default();
    let so_far = |count| format!("{} since the start", format::count(count));
    let mut tiles = vec![
        Tile::new("Ready", format::count(queue.depth.messages_ready), format::bytes(queue.message_bytes_ready)),
        Tile::new(
            "Unacknowledged",
            format::count(queue.depth.messages_unacknowledged),
            format::counted(queue.consumers as u64, "consumer"),
        ),
        Tile::new(
            "Published",
            format::rate(publish_details.rate),
            format!("{} delivered", format::rate(deliver_get_details.rate)),
        ),
        Tile::new("Expired", format::rate(expire_details.rate), so_far(expire)),
        Tile::new("Dead-lettered", format::rate(dead_letter_details.rate), so_far(dead_letter)),
    ];
    if queue.messages_delayed > 0 {
        tiles.push(Tile::new("Backing off", format::count(queue.messages_delayed), "wait for a retry"));
    }
    if queue.messages_dlx > 0 {
        tiles.push(
            Tile::new("Stuck dead letters", format::count(queue.messages_dlx), "wait for their target").warn_if(true),
        );
    }
    Tiles(tiles)
}

fn settings(visit: &Visit, queue: &QueueView) -> Card {
    let row = |(key, Setting { value, origin }): (&String, &Setting)| {
        let shown = match (key.as_str(), value.as_u64(), value.as_str()) {
            (key, Some(ms), _) if SPANS.contains(&key) => format::span(ms).into(),
            ("max-length", Some(count), _) => format::counted(count, "message").into(),
            ("max-length-bytes", Some(bytes), _) => format::bytes(bytes).into(),
            ("dead-letter-exchange", _, Some(name)) => visit.exchange_link(name),
            _ => links::value(value),
        };
        let policy = match *origin {
            "policy" => queue.governance.policy.as_ref(),
            "operator_policy" => queue.governance.operator_policy.as_ref(),
            _ => None,
        };
        let badge =
            Inline::badge(origin.replace('_', " "), if policy.is_some() { Tone::Accent } else { Tone::Neutral });
        vec![
            Inline::name(key),
            shown,
            Inline::words([badge].into_iter().chain(policy.map(|name| visit.policy_link(name)))),
        ]
    };
    let empty = Empty::new("Only the defaults", "A policy can give it a TTL, a limit or a dead-letter exchange.");
    let table = Table::new(
        ["Setting", "In effect", "Set by"].map(Column::text),
        queue.effective_settings.iter().map(row),
        empty,
    );
    Card::new("Settings", table)
}

async fn show(visit: Arc<Visit>) -> Result<Page> {
    let (name, href) = (visit.name(), |path| visit.about(path, visit.name()));
    let detail = queues::get(&visit.api, &visit.who, &visit.vhost, name).await?;
    let inbound =
        duemq_management::bindings::list_of(&visit.api, &visit.who, &visit.vhost, BindingFilter::ToQueue(name.into()))
            .await?;
    let bind = visit.href("/bindings/new", &[("queue", name)]);
    Ok(Page::new(name, Inline::words(["Queue".into(), features(&detail.queue)]))
        .action("Browse messages", href("/messages"), Tone::Accent)
        .action("Publish", visit.href("/publish", &[("queue", name)]), Tone::Neutral)
        .action("Topology", visit.href("/topology", &[("around", name)]), Tone::Neutral)
        .action("Purge", href("/queue/purge"), Tone::Bad)
        .action("Delete", href("/queue/delete"), Tone::Bad)
        .live::<Html>([tiles(&detail.queue).into(), settings(&visit, &detail.queue).into()])
        .with(bindings::list(&visit, inbound)?.tool(Inline::Button("Add a binding", bind, Tone::Neutral)))
        .live([connections::first_consumers(&visit, &detail.consumer_details)]))
}

async fn ask_new(visit: Arc<Visit>) -> Result<Form> {
    let fields = [
        Field::text("name", "Name").required().initial(visit.name()),
        Field::select(
            "type",
            "Type",
            &[("", "The virtual host's default"), ("classic", "Classic"), ("quorum", "Quorum")],
        ),
        Field::checkbox("durable", "Durable: it survives a restart", true),
        Field::checkbox("auto_delete", "Delete it when its last consumer leaves", false),
        Field::text("ttl", "Message TTL").hint("How long a message may wait, such as 30s or 15m. No limit if empty."),
        Field::text("length", "Maximum length").hint("In messages. No limit if empty."),
        Field::text("target", "Dead-letter exchange")
            .hint("Gets what expires, overflows or is rejected. amq.default is the default exchange."),
        Field::text("key", "Dead-letter routing key").hint("Each message keeps its own if this is empty."),
        Field::area("arguments", "Other arguments", 2).hint(r#"A JSON object, such as {"x-max-priority": 5}."#),
    ];
    Ok(Form::new("New queue", "Declare queue", fields).back(visit.href("/queues", &[])))
}

async fn declare(visit: Arc<Visit>) -> Result<Done> {
    let sent = &visit.sent;
    let (name, mut arguments) = (sent.required("name", "a name")?, sent.object("arguments")?);
    let target = sent.given("target").map(|name| if name == duemq_core::DEFAULT_EXCHANGE { "" } else { name });
    let given = [
        ("x-queue-type", sent.given("type").map(Value::from)),
        ("x-message-ttl", sent.span("ttl")?.map(Value::from)),
        ("x-max-length", sent.number::<u64>("length")?.map(Value::from)),
        ("x-dead-letter-exchange", target.map(Value::from)),
        ("x-dead-letter-routing-key", sent.given("key").map(Value::from)),
    ];
    arguments.extend(given.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    let queue = NewQueue {
        durable: sent.is_set("durable"),
        auto_delete: sent.is_set("auto_delete"),
        arguments: arguments.into(),
    };
    let is_new = queues::declare(&visit.api, &visit.who, &visit.vhost, name, queue).await?;
    done(
        visit.about("/queue", name),
        if is_new { "The queue was declared." } else { "This queue exists already, with the same settings." },
    )
}

async fn ask_purge(visit: Arc<Visit>) -> Result<Form> {
    let queue = queues::get(&visit.api, &visit.who, &visit.vhost, visit.name()).await?.queue;
    let waiting = format::counted(queue.depth.messages_ready + queue.messages_delayed, "waiting message");
    let outcome = [
        Inline::code(visit.name()),
        format!("loses {waiting}. Nothing is dead-lettered. This cannot be undone.").into(),
    ];
    Ok(Form::confirm("Purge this queue?", "Purge", outcome).back(visit.about("/queue", visit.name())))
}

async fn purge(visit: Arc<Visit>) -> Result<Done> {
    let count = queues::purge(&visit.api, &visit.who, &visit.vhost, visit.name()).await?;
    done(visit.about("/queue", visit.name()), format!("Purged {}.", format::counted(count, "message")))
}

async fn ask_delete(visit: Arc<Visit>) -> Result<Form> {
    let queue = queues::get(&visit.api, &visit.who, &visit.vhost, visit.name()).await?.queue;
    let (messages, consumers) =
        (format::counted(queue.depth.messages, "message"), format::counted(queue.consumers as u64, "consumer"));
    let outcome = [
        Inline::code(visit.name()),
        format!("goes, with its {messages}, its {consumers} and its bindings. This cannot be undone.").into(),
    ];
    Ok(Form::confirm("Delete this queue?", "Delete", outcome).back(visit.about("/queue", visit.name())))
}

async fn delete(visit: Arc<Visit>) -> Result<Done> {
    queues::delete(&visit.api, &visit.who, &visit.vhost, visit.name(), DeleteOnly::default()).await?;
    done(visit.href("/queues", &[]), "The queue was deleted.")
}
