//! The first page: is there a backlog, are timers on time, and is the broker well?

use std::sync::Arc;
use std::time::Duration;

use duemq_core::Right;
use duemq_management::node::{self, NodeView};
use duemq_management::overview::{self, Overview};
use duemq_management::rates::{self, Sample};
use duemq_management::{ClusterStatus, NodeStatus, Role, cluster};

use super::Section;
use crate::failure::Result;
use crate::view::chart::{Chart, Series, Unit};
use crate::view::{Card, Column, Empty, Html, Inline, Page, Table, Tabs, Tile, Tiles, Tone, Width, format, notice};
use crate::visit::{Visit, address};

pub const SECTION: Section = Section {
    label: "Overview",
    group: None,
    icon: "M1.5 9.5h3.5l2-6 4 11 2-5h3.5",
    path: "/",
    role: Role::Management,
    needs_vhost: false,
    routes: |routes| routes.page("/", show),
};

/// A label, and minutes.
const WINDOWS: [(&str, u64); 3] = [("2 min", 2), ("10 min", 10), ("1 hour", 60)];
/// Lateness from which its figure is marked.
const LATE_MS: f64 = 100.0;
/// Lateness is judged over this many of the latest samples, which make a minute.
const RECENT_SAMPLES: usize = 30;
const MOST_NOTICES: usize = 10;

async fn show(visit: Arc<Visit>) -> Result<Page> {
    let overview = overview::get(&visit.api, &visit.who).await?;
    let lead = Inline::words([Inline::name(&overview.cluster_name), "across all your virtual hosts".into()]);
    let mut blocks = alarms(&visit, &overview);
    if !visit.who.has(Role::Monitoring) {
        blocks.push(tiles(&overview, None).into());
        blocks.push(notice(
            Tone::Neutral,
            "Charts, lateness, disk and memory cover the whole broker, so they need the monitoring tag.",
        ));
        return Ok(Page::new("Overview", lead).live(blocks));
    }
    let minutes =
        WINDOWS.iter().map(|it| it.1).find(|it| it.to_string() == visit.query.get("minutes")).unwrap_or(WINDOWS[0].1);
    let history = rates::history(&visit.api, &visit.who, Duration::from_mins(minutes)).await?;
    blocks.push(tiles(&overview, Some(&history)).into());
    blocks.extend(charts(&history, minutes).map(Html::from));
    blocks.extend(cluster::status(&visit.api, &visit.who).await?.map(|status| cluster(&status).into()));
    blocks.push(this_node(node::get(&visit.api, &visit.who).await?, &overview).into());
    let tabs = WINDOWS.map(|(label, own)| (label, visit.here(&[("minutes", &own.to_string())]), own == minutes));
    Ok(Page::new("Overview", lead).tool(Tabs(tabs.into())).live(blocks))
}

fn alarms(visit: &Visit, overview: &Overview) -> Vec<Html> {
    let mut alarms = Vec::new();
    if overview.disk_free_alarm {
        alarms.push(notice(
            Tone::Bad,
            "Disk alarm: publishers are blocked. Free some space, or consume or purge messages.",
        ));
    }
    alarms.extend(overview.undeliverable_by_vhost.iter().take(MOST_NOTICES).map(|(vhost, count)| {
        let text = format!("{} had nowhere to go in the virtual host", format::counted(*count, "message"));
        let why = Inline::link("See why", address("/dead-letters", [("vhost", vhost.as_str())]));
        let words = [text.into(), Inline::code(vhost)].into_iter().chain(visit.vhosts.contains(vhost).then_some(why));
        notice(Tone::Warn, Inline::words(words))
    }));
    if overview.object_totals.queues == 0 && overview.messages_delayed == 0 && visit.rights.allow_some(Right::Configure)
    {
        let declare = Inline::link("declare a queue", visit.href("/queues/new", &[]));
        let advice = "There are no queues yet. Connect any AMQP client, or";
        alarms.push(notice(Tone::Accent, Inline::words([advice.into(), declare, "to try things out here.".into()])));
    }
    alarms
}

fn tiles(overview: &Overview, history: Option<&[Sample]>) -> Tiles {
    let (depth, flow, totals) = (&overview.queue_totals, &overview.message_stats.flow, &overview.object_totals);
    let counted = |number: usize, noun| format::counted(number as u64, noun);
    let lateness = history.map(|history| {
        match history.iter().rev().take(RECENT_SAMPLES).filter_map(|it| it.lateness_p99_ms).reduce(f64::max) {
            Some(ms) => {
                Tile::new("Timer lateness", format::milliseconds(ms), "worst p99, last minute").warn_if(ms > LATE_MS)
            }
            None if history.is_empty() => Tile::new("Timer lateness", "–", "not measured yet"),
            None => Tile::new("Timer lateness", "–", "nothing due last minute"),
        }
    });
    let mut tiles = vec![
        Tile::new("Ready", format::count(depth.messages_ready), format!("in {}", counted(totals.queues, "queue"))),
        Tile::new(
            "Unacknowledged",
            format::count(depth.messages_unacknowledged),
            format!("with {}", counted(totals.consumers, "consumer")),
        ),
        Tile::new("Scheduled", format::count(overview.messages_delayed), "held until they are due"),
        Tile::new(
            "Published",
            format::rate(flow.publish_details.rate),
            format!("{} delivered", format::rate(flow.deliver_get_details.rate)),
        ),
    ];
    tiles.extend(lateness);
    Tiles(tiles)
}

fn charts(history: &[Sample], minutes: u64) -> [Card; 4] {
    let end = history.last().map_or_else(super::timing::now, |sample| sample.at);
    let series = |name, value: fn(&Sample) -> f64| Series {
        name,
        points: history.iter().map(|it| (it.at, value(it))).collect(),
    };
    let card =
        |title, unit, all| Card::new(title, Chart::lines(end - minutes * 60_000..end, unit, all)).width(Width::Half);
    let flow = vec![series("Published", |it| it.publish_rate), series("Delivered", |it| it.deliver_rate)];
    let timers = vec![
        series("Scheduled", |it| it.hold_rate),
        series("Fired", |it| it.release_rate),
        series("Expired", |it| it.expire_rate),
        series("Dead-lettered", |it| it.dead_letter_rate),
    ];
    let backlog = vec![
        series("Ready", |it| it.messages_ready as f64),
        series("Unacknowledged", |it| it.messages_unacknowledged as f64),
    ];
    let lateness = vec![
        series("Mean", |it| it.lateness_mean_ms.unwrap_or(0.0)),
        series("99% within", |it| it.lateness_p99_ms.unwrap_or(0.0)),
    ];
    [
        card("Messages a second", Unit::PerSecond, flow),
        card("Timers a second", Unit::PerSecond, timers),
        card("Backlog", Unit::Count, backlog),
        card("Lateness", Unit::Milliseconds, lateness),
    ]
}

fn cluster(status: &ClusterStatus) -> Card {
    let row = |node: &NodeStatus| {
        let unknown = || Inline::muted("–");
        vec![
            Inline::name(format!("node {}", node.id)),
            node.address.clone().into(),
            Inline::badge(node.role.name(), if status.leader == Some(node.id) { Tone::Accent } else { Tone::Neutral }),
            match &node.problem {
                Some(problem) => Inline::words([Inline::badge("down", Tone::Bad), Inline::muted(problem.clone())]),
                None => Inline::badge("up", Tone::Good),
            },
            node.lag.map_or_else(unknown, Inline::count),
            node.clock_skew_ms.map_or_else(unknown, |ms| format!("{ms} ms").into()),
        ]
    };
    let words = ["Member", "Address", "Role", "State"].map(Column::text);
    let columns: Vec<_> = words.into_iter().chain(["Entries behind", "Clock skew"].map(Column::number)).collect();
    let table = Table::new(columns, status.nodes.iter().map(row), Empty::new("No members", "The cluster is forming."));
    Card::new("Cluster", table).note(format!("term {}", status.term))
}

fn this_node(node: NodeView, overview: &Overview) -> Card {
    let of = |part, whole| {
        Inline::words([format::bytes(part).into(), Inline::muted(format!("of {}", format::bytes(whole)))])
    };
    let row = vec![
        Inline::name(&node.name),
        if node.disk_free_alarm {
            Inline::badge("disk alarm", Tone::Bad)
        } else {
            Inline::badge("no alarms", Tone::Good)
        },
        of(node.mem_used, node.mem_limit),
        format::bytes(node.disk_used).into(),
        of(node.disk_free, node.disk_total),
        Inline::count(node.sockets_used as u64),
        format::span(node.uptime - node.uptime % if node.uptime < 60_000 { 1000 } else { 60_000 }).into(),
    ];
    let figures = ["Memory", "Stored", "Disk free", "Connections", "Up for"].map(Column::number);
    let columns: Vec<_> = [Column::text("Node"), Column::text("State")].into_iter().chain(figures).collect();
    let listeners: Vec<_> =
        overview.listeners.iter().map(|it| format!("{} on port {}", it.protocol, it.port)).collect();
    Card::new("This node", Table::new(columns, [row], Empty::default())).note(listeners.join(" · "))
}
