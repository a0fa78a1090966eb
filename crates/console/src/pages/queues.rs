//! The list of queues, and the page of one.

use std::sync::Arc;

use duemq_core::{Right, has_effect};
use duemq_management::bindings::BindingFilter;
use duemq_management::queues::{self, QueueView, Setting};
use duemq_management::{MessageStats, Role, policy_effects};
use serde_json::Value;

use super::{Section, bindings, connections, links, messages, pausing, publishing, queue_forms};
use crate::failure::Result;
use crate::listing::PAGE_SIZE;
use crate::view::{Card, Column, Empty, Html, Inline, Page, Table, Tile, Tiles, Tone, format, notice};
use crate::visit::Visit;

pub const SECTION: Section = Section {
    label: "Queues",
    group: None,
    icon: "M2 5h14v8H2zM6.7 5v8M11.3 5v8",
    path: "/queues",
    role: Role::Management,
    needs_vhost: true,
    routes: |routes| {
        messages::routes(queue_forms::routes(routes))
            .page("/queues", list)
            .page("/queue", show)
            .form("/queue/pause", pausing::ask_queue, pausing::set_queue)
            .form("/publish", publishing::ask, publishing::publish)
    },
};

/// The settings that are lengths of time.
const SPANS: [&str; 5] = ["message-ttl", "expires", "consumer-timeout", "delayed-retry-min", "delayed-retry-max"];

impl Visit {
    /// The queue that the page is about.
    pub async fn queue(&self) -> Result<QueueView> {
        Ok(queues::get(&self.api, &self.who, &self.vhost, self.name()).await?.queue)
    }
}

pub fn setting<'q>(queue: &'q QueueView, key: &str) -> Option<&'q Value> {
    queue.effective_settings.get(key).map(|setting| &setting.value)
}

/// They may be a list, a text with commas, or one number.
pub fn retry_steps(queue: &QueueView) -> Option<String> {
    let text = setting(queue, "delayed-retry-steps")?.to_string();
    let steps = text.split(|it: char| !it.is_ascii_digit()).filter_map(|ms| ms.parse().ok()).map(format::span);
    Some(steps.collect::<Vec<_>>().join(" · "))
}

fn features(queue: &QueueView) -> Inline {
    let ttl = setting(queue, "message-ttl").and_then(Value::as_u64).map(|ttl| format!("TTL {}", format::span(ttl)));
    links::flags([
        (queue.paused, "paused"),
        (queue.kind != "classic", queue.kind),
        (!queue.durable, "transient"),
        (queue.exclusive, "exclusive"),
        (queue.auto_delete, "auto-delete"),
        (ttl.is_some(), ttl.as_deref().unwrap_or_default()),
        (setting(queue, "max-length").or(setting(queue, "max-length-bytes")).is_some(), "limit"),
        (setting(queue, "max-delivery-rate").is_some(), "rate limit"),
        (retry_steps(queue).is_some(), "retry steps"),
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
    let (new, may) = (visit.href("/queues/new", &[]), visit.rights.allow_some(Right::Configure));
    let empty = Empty::new("No queues yet", "Clients declare their own, or you can declare one here.").action_if(
        may,
        "Declare a queue",
        new.clone(),
    );
    let card = visit.list("queue", &page, columns, row, empty);
    Ok(Page::new("Queues", "Sort by Ready to find a backlog")
        .action_if(may, "New queue", new, Tone::Accent)
        .live([card]))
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
            ("max-length", Some(count), _) => format::counted(count, "message").into(),
            ("max-length-bytes", Some(bytes), _) => format::bytes(bytes).into(),
            ("max-delivery-rate", _, text) => format!("{} a second", text.unwrap_or(&value.to_string())).into(),
            ("delayed-retry-steps", ..) => retry_steps(queue).unwrap_or_default().into(),
            (key, ..) if key.starts_with("delayed-retry-") && retry_steps(queue).is_some() => {
                Inline::muted("replaced by the retry steps")
            }
            ("dead-letter-exchange", _, Some(name)) => visit.exchange_link(name),
            (key, Some(ms), _) if SPANS.contains(&key) => format::span(ms).into(),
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

/// What somebody may take to be in effect, and is not.
fn without_effect(visit: &Visit, queue: &QueueView, passed_over: Vec<(String, String)>) -> Vec<Html> {
    let is_idle = |name: &str| name != "x-queue-type" && !name.strip_prefix("x-").is_some_and(has_effect);
    let arguments = links::entries(&queue.arguments).filter(|(name, _)| is_idle(name)).map(|(name, _)| {
        let text = "has no effect in DueMQ. If it should have one, check its spelling.";
        notice(Tone::Warn, Inline::words(["The argument".into(), Inline::code(name), text.into()]))
    });
    let policies = passed_over.into_iter().map(|(name, reason)| {
        let text = format!("matches this name, but is passed over: {reason}.");
        notice(Tone::Neutral, Inline::words(["The policy".into(), visit.policy_link(&name), text.into()]))
    });
    arguments.take(PAGE_SIZE).chain(policies.take(PAGE_SIZE)).collect()
}

async fn show(visit: Arc<Visit>) -> Result<Page> {
    let (name, href) = (visit.name(), |path| visit.about(path, visit.name()));
    let detail = queues::get(&visit.api, &visit.who, &visit.vhost, name).await?;
    let inbound =
        duemq_management::bindings::list_of(&visit.api, &visit.who, &visit.vhost, BindingFilter::ToQueue(name.into()))
            .await?;
    let bind = visit.href("/bindings/new", &[("queue", name)]);
    let passed_over = policy_effects::passed_over(&visit.api, &visit.who, &visit.vhost, name).await?;
    let may = |right| visit.may_use_queue(right, name);
    let (pause, pause_href) = pausing::button(detail.queue.paused, href("/queue/pause"));
    let may_bind = may(Right::Write) && visit.rights.allow_some(Right::Read);
    Ok(Page::new(name, Inline::words(["Queue".into(), features(&detail.queue)]))
        .action_if(may(Right::Read), "Browse messages", href("/messages"), Tone::Accent)
        .action_if(
            visit.may_use_exchange(Right::Write, ""),
            "Publish",
            visit.href("/publish", &[("queue", name)]),
            Tone::Neutral,
        )
        .action("Topology", visit.href("/topology", &[("around", name)]), Tone::Neutral)
        .action_if(may(Right::Configure), pause, pause_href, Tone::Neutral)
        .action_if(may(Right::Read), "Purge", href("/queue/purge"), Tone::Bad)
        .action_if(may(Right::Configure), "Delete", href("/queue/delete"), Tone::Bad)
        .live::<Html>([tiles(&detail.queue).into(), settings(&visit, &detail.queue).into()])
        .with_all(without_effect(&visit, &detail.queue, passed_over))
        .with(bindings::list(&visit, inbound)?.action_if(may_bind, "Add a binding", bind))
        .live([connections::first_consumers(&visit, &detail.consumer_details)]))
}
