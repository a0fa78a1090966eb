//! Prometheus metrics, under RabbitMQ's names where it has them and under `duemq_` otherwise.

use std::borrow::Cow;
use std::fmt;

use duemq_core::{BodySizes, DeathReason, Histogram, Statistics, UNDELIVERABLE_QUEUE};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;

use crate::counters::{BrokerStatistics, DepthCounts};
use crate::exchanges::ExchangeRow;
use crate::node::{NodeView, ReadVitals, Vitals};
use crate::queues::QueueRow;
use crate::slices::blocking;
use crate::{
    ClusterStatus, Error, Identity, Management, NodeRole, NodeStatus, Result, Role, Row, cluster, exchanges, node,
    queues,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scrape {
    /// Sums, which name no vhost, queue or exchange.
    Totals,
    PerObject,
    /// Only objects, under `rabbitmq_detailed_`: those of RabbitMQ's families that are named, in these vhosts or all.
    Detailed {
        families: Vec<String>,
        vhosts: Vec<String>,
    },
}

const PROTOCOL: [(&str, &str); 1] = [("protocol", "amqp091")];
const LINK_PROTOCOL: [(&str, &str); 1] = [("protocol", "amqp10")];

/// Its total is the highest value, not the sum.
const OLDEST_AGE: &str = "duemq_queue_oldest_message_age_seconds";

/// RabbitMQ's family, the name, the help, the type, and the value.
type Metric<T> = (&'static str, &'static str, &'static str, MetricType, fn(&T) -> u64);

#[rustfmt::skip]
const QUEUES: [Metric<QueueRow>; 18] = [
    ("queue_coarse_metrics", "rabbitmq_queue_messages", "Messages in all states", Gauge, |it| DepthCounts::of(it.counts).messages),
    ("queue_coarse_metrics", "rabbitmq_queue_messages_ready", "Messages ready for delivery", Gauge, |it| it.counts.ready.messages),
    ("queue_coarse_metrics", "rabbitmq_queue_messages_unacked", "Messages not yet acknowledged", Gauge, |it| it.counts.unacknowledged.messages),
    ("queue_consumer_count", "rabbitmq_queue_consumers", "Consumers", Gauge, |it| it.consumers as u64),
    ("queue_metrics", "rabbitmq_queue_messages_bytes", "Bytes in bodies", Gauge, QueueRow::bytes),
    ("queue_metrics", "rabbitmq_queue_messages_ready_bytes", "Bytes in ready bodies", Gauge, |it| it.counts.ready.bytes),
    ("queue_metrics", "rabbitmq_queue_messages_unacked_bytes", "Bytes in unacknowledged bodies", Gauge, |it| it.counts.unacknowledged.bytes),
    ("queue_metrics", "duemq_queue_messages_backing_off", "Messages that wait for a retry", Gauge, |it| it.counts.backing_off.messages),
    ("queue_metrics", OLDEST_AGE, "Time since the oldest message entered", Gauge, |it| it.oldest_age),
    ("queue_exchange_metrics", "rabbitmq_queue_messages_published", "Messages that entered", Counter, |it| it.traffic.published),
    ("queue_delivery_metrics", "rabbitmq_queue_messages_delivered", "Deliveries to consumers that do not acknowledge", Counter, |it| it.traffic.delivered.consumed[0]),
    ("queue_delivery_metrics", "rabbitmq_queue_messages_delivered_ack", "Deliveries to consumers that acknowledge", Counter, |it| it.traffic.delivered.consumed[1]),
    ("queue_delivery_metrics", "rabbitmq_queue_get", "Gets without acknowledgement", Counter, |it| it.traffic.delivered.got[0]),
    ("queue_delivery_metrics", "rabbitmq_queue_get_ack", "Gets with acknowledgement", Counter, |it| it.traffic.delivered.got[1]),
    ("queue_delivery_metrics", "rabbitmq_queue_get_empty", "Gets that found nothing", Counter, |it| it.traffic.delivered.empty_gets),
    ("queue_delivery_metrics", "rabbitmq_queue_messages_acked", "Acknowledgements", Counter, |it| it.traffic.acknowledged),
    ("queue_delivery_metrics", "rabbitmq_queue_messages_redelivered", "Repeated deliveries", Counter, |it| it.traffic.redelivered),
    ("queue_delivery_metrics", "duemq_queue_messages_dead_lettered", "Dead letters that left", Counter, |it| it.traffic.dead_lettered),
];

#[rustfmt::skip]
const EXCHANGES: [Metric<ExchangeRow>; 2] = [
    ("exchange_metrics", "rabbitmq_exchange_messages_published", "Messages published", Counter, |it| it.traffic.publish_in),
    ("exchange_metrics", "duemq_messages_held", "Messages that wait for their time", Gauge, |it| it.delayed),
];

struct Exposition {
    scrape: Scrape,
    node: NodeView,
    cluster: String,
    members: Option<ClusterStatus>,
    statistics: BrokerStatistics,
    queues: Vec<QueueRow>,
    exchanges: Vec<ExchangeRow>,
}

impl fmt::Debug for Exposition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.scrape.fmt(f)
    }
}

/// The encoder writes label values as they are.
fn escaped(value: &str) -> Cow<'_, str> {
    match value.bytes().any(|byte| matches!(byte, b'\\' | b'"' | b'\n')) {
        true => value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").into(),
        false => value.into(),
    }
}

fn number(mut encoder: MetricEncoder, kind: MetricType, value: u64) -> fmt::Result {
    match kind {
        Counter => encoder.encode_counter::<NoLabelSet, _, u64>(&value, None),
        _ => encoder.encode_gauge(&(value.min(i64::MAX as u64) as i64)),
    }
}

/// `unit` is how many of the bounds' and the sum's units make one of the metric's.
fn histogram(mut out: MetricEncoder, bounds: &[u64], counts: &[u64], sum: u64, unit: f64) -> fmt::Result {
    let bounds = bounds.iter().map(|bound| *bound as f64 / unit).chain([f64::MAX]);
    let buckets: Vec<_> = bounds.zip(counts.iter().copied()).collect();
    out.encode_histogram::<NoLabelSet>(sum as f64 / unit, counts.iter().sum(), &buckets, None)
}

fn histograms(out: &mut DescriptorEncoder, statistics: &Statistics, of_links: &BodySizes) -> fmt::Result {
    for (name, help, it) in [
        ("duemq_lateness_seconds", "From a deadline to acting on it", &statistics.lateness),
        ("duemq_sync_seconds", "Writing and syncing one batch", &statistics.sync_time),
    ] {
        let encoder = out.encode_descriptor(name, help, None, MetricType::Histogram)?;
        histogram(encoder, &Histogram::BOUNDS_MICROS, &it.counts, it.sum_micros, 1e6)?;
    }
    let BodySizes { counts, sum } = statistics.body_sizes;
    let mut sizes =
        out.encode_descriptor("rabbitmq_message_size_bytes", "Published bodies", None, MetricType::Histogram)?;
    let others = Vec::from_iter(counts.iter().zip(of_links.counts).map(|(all, share)| all.saturating_sub(share)));
    histogram(sizes.encode_family(&PROTOCOL)?, &BodySizes::BOUNDS, &others, sum.saturating_sub(of_links.sum), 1.0)?;
    histogram(sizes.encode_family(&LINK_PROTOCOL)?, &BodySizes::BOUNDS, &of_links.counts, of_links.sum, 1.0)
}

type NodeMetric = (&'static str, &'static str, fn(&NodeStatus) -> Option<f64>);

#[rustfmt::skip]
const MEMBERS: [NodeMetric; 5] = [
    ("duemq_cluster_node_up", "1 if the node answers this one and has not stalled", |it| Some(it.problem.is_none().into())),
    ("duemq_cluster_node_leader", "1 if it leads", |it| Some((it.role == NodeRole::Leader).into())),
    ("duemq_cluster_node_voter", "1 if it has a vote", |it| Some((it.role != NodeRole::Learner).into())),
    ("duemq_cluster_node_lag_entries", "Committed entries that it lacks", |it| Some(it.lag? as f64)),
    ("duemq_cluster_node_clock_skew_seconds", "How far its clock is ahead", |it| Some(it.clock_skew_ms? as f64 / 1e3)),
];

fn members(out: &mut DescriptorEncoder, status: &ClusterStatus) -> fmt::Result {
    let serving = out.encode_descriptor("duemq_cluster_serving", "1 if clients reach a leader", None, Gauge)?;
    number(serving, Gauge, status.problem.is_none().into())?;
    number(out.encode_descriptor("duemq_cluster_term", "Rises with each election", None, Gauge)?, Gauge, status.term)?;
    for (name, help, value) in MEMBERS {
        let mut encoder = out.encode_descriptor(name, help, None, Gauge)?;
        for (node, value) in status.nodes.iter().filter_map(|node| Some((node, value(node)?))) {
            // While a node is being replaced, its id is there twice.
            let labels = [("node", node.id.to_string()), ("role", node.role.name().into())];
            encoder.encode_family(&labels)?.encode_gauge(&value)?;
        }
    }
    Ok(())
}

impl Exposition {
    fn objects<T: Row>(
        &self,
        out: &mut DescriptorEncoder,
        label: &str,
        rows: &[T],
        metrics: &[Metric<T>],
    ) -> fmt::Result {
        let is_listed = |row: &&T| match &self.scrape {
            Scrape::Totals => false,
            Scrape::PerObject => true,
            Scrape::Detailed { vhosts, .. } => vhosts.is_empty() || vhosts.iter().any(|name| name == row.names().0),
        };
        let labelled = rows.iter().filter(is_listed).map(|row| {
            let (vhost, name) = row.names();
            ([("vhost", escaped(vhost)), (label, escaped(name))], row)
        });
        let listed: Vec<_> = labelled.collect();
        for (family, name, help, kind, value) in metrics {
            let name = match &self.scrape {
                Scrape::Detailed { families, .. } if !families.iter().any(|name| name == family) => continue,
                Scrape::Detailed { .. } => name.replacen('_', "_detailed_", 1),
                _ => name.to_string(),
            };
            let mut encoder = out.encode_descriptor(&name, help, None, *kind)?;
            match self.scrape {
                Scrape::Totals if name == OLDEST_AGE => {
                    number(encoder, *kind, rows.iter().map(value).max().unwrap_or(0))?
                }
                Scrape::Totals => number(encoder, *kind, rows.iter().map(value).sum())?,
                _ => listed
                    .iter()
                    .try_for_each(|(labels, row)| number(encoder.encode_family(labels)?, *kind, value(row)))?,
            }
        }
        Ok(())
    }

    fn paused(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let counts = [
            ("queue", self.queues.iter().filter(|it| it.definition.is_paused).count() as u64),
            ("exchange", self.exchanges.iter().filter(|it| it.definition.is_paused).count() as u64),
            ("schedule", self.exchanges.iter().map(|it| it.paused_schedules).sum()),
        ];
        let mut encoder = out.encode_descriptor("duemq_paused", "How many of each kind are paused", None, Gauge)?;
        counts.into_iter().try_for_each(|(kind, count)| number(encoder.encode_family(&[("kind", kind)])?, Gauge, count))
    }

    #[rustfmt::skip]
    fn gauges(&self) -> [(&'static str, &'static str, u64); 20] {
        let (node, queues) = (&self.node, self.queues.iter());
        let consumers = queues.clone().map(|it| it.consumers as u64).sum();
        let undeliverable = queues.filter(|it| it.definition.name == UNDELIVERABLE_QUEUE);
        [
            ("rabbitmq_connections", "Open connections", node.sockets_used as u64),
            ("rabbitmq_channels", "Open channels", self.statistics.sessions.channels as u64),
            ("duemq_links", "Open links of AMQP 1.0", self.statistics.sessions.links.open as u64),
            ("rabbitmq_consumers", "Consumers", consumers),
            ("rabbitmq_global_consumers", "Consumers", consumers),
            ("rabbitmq_global_publishers", "Channels that have published", self.statistics.sessions.publishers),
            ("rabbitmq_queues", "Queues", self.queues.len() as u64),
            ("rabbitmq_process_resident_memory_bytes", "Resident memory", node.mem_used),
            ("rabbitmq_resident_memory_limit_bytes", "The machine's memory", node.mem_limit),
            ("rabbitmq_process_open_fds", "Open file descriptors", node.fd_used),
            ("rabbitmq_process_max_fds", "The limit on file descriptors", node.fd_total),
            ("rabbitmq_disk_space_available_bytes", "Free disk", node.disk_free),
            ("rabbitmq_disk_space_available_limit_bytes", "Free disk below which publishers are blocked", node.disk_free_limit),
            ("rabbitmq_alarms_free_disk_space_watermark", "1 while the disk is nearly full", node.disk_free_alarm.into()),
            ("rabbitmq_alarms_memory_used_watermark", "Always 0: there is no memory alarm", node.mem_alarm.into()),
            ("rabbitmq_erlang_uptime_seconds", "Time since the start", node.uptime / 1000),
            ("duemq_disk_used_bytes", "Bytes in run files", node.disk_used),
            ("duemq_schedule_history_seconds", "How far back the history of schedules reaches", self.statistics.history_seconds),
            ("duemq_schedule_history_bytes", "Bytes of that history in run files", self.statistics.history_bytes),
            ("duemq_undeliverable_messages", "Messages in amq.undeliverable", undeliverable.map(|it| it.counts.ready.messages).sum()),
        ]
    }

    /// How much of one of the global counters is AMQP 1.0's.
    fn share_of_links(&self, counter: &str) -> u64 {
        let links = &self.statistics.sessions.links;
        match counter {
            "received" => links.published,
            "received_confirm" => links.published_for_confirm,
            "confirmed" => links.confirmed,
            "routed" => links.routed,
            "unroutable_dropped" => links.unroutable_dropped,
            "unroutable_returned" => links.unroutable_returned,
            "delivered" => links.delivered.total(),
            "delivered_consume_auto_ack" => links.delivered.consumed[0],
            "delivered_consume_manual_ack" => links.delivered.consumed[1],
            "redelivered" => links.redelivered,
            "acknowledged" => links.acknowledged,
            _ => 0,
        }
    }

    #[rustfmt::skip]
    fn counters(&self) -> [(&'static str, &'static str, u64); 32] {
        let BrokerStatistics { core: it, sessions, .. } = &self.statistics;
        let dead = |reason: DeathReason| it.dead_lettered[reason as usize];
        [
            ("rabbitmq_connections_opened", "Connections opened", sessions.connections_opened),
            ("rabbitmq_connections_closed", "Connections closed", sessions.connections_closed),
            ("rabbitmq_channels_opened", "Channels opened", sessions.channels_opened),
            ("rabbitmq_channels_closed", "Channels closed", sessions.channels_closed),
            ("rabbitmq_queues_declared", "Queue declarations", it.queues_declared),
            ("rabbitmq_queues_created", "Queues created", it.queues_created),
            ("rabbitmq_queues_deleted", "Queues deleted", it.queues_deleted),
            ("rabbitmq_global_messages_received", "Messages published", it.published),
            ("rabbitmq_global_messages_received_confirm", "Messages published in confirm mode", sessions.published_for_confirm),
            ("rabbitmq_global_messages_confirmed", "Messages confirmed", sessions.confirmed),
            ("rabbitmq_global_messages_routed", "Copies that entered a queue", it.routed),
            ("rabbitmq_global_messages_unroutable_dropped", "Unroutable and not mandatory", it.unroutable_dropped),
            ("rabbitmq_global_messages_unroutable_returned", "Unroutable and returned", it.unroutable_returned),
            ("rabbitmq_global_messages_delivered", "Deliveries of every kind", it.delivered.total()),
            ("rabbitmq_global_messages_delivered_consume_auto_ack", "Deliveries to consumers that do not acknowledge", it.delivered.consumed[0]),
            ("rabbitmq_global_messages_delivered_consume_manual_ack", "Deliveries to consumers that acknowledge", it.delivered.consumed[1]),
            ("rabbitmq_global_messages_delivered_get_auto_ack", "Gets without acknowledgement", it.delivered.got[0]),
            ("rabbitmq_global_messages_delivered_get_manual_ack", "Gets with acknowledgement", it.delivered.got[1]),
            ("rabbitmq_global_messages_get_empty", "Gets that found nothing", it.delivered.empty_gets),
            ("rabbitmq_global_messages_redelivered", "Repeated deliveries", it.redelivered),
            ("rabbitmq_global_messages_acknowledged", "Acknowledgements", it.acknowledged),
            ("duemq_messages_expired", "Messages whose TTL ran out", it.expired),
            ("rabbitmq_global_messages_dead_lettered_rejected", "Dead letters that were rejected", dead(DeathReason::Rejected)),
            ("rabbitmq_global_messages_dead_lettered_expired", "Dead letters that expired", dead(DeathReason::Expired)),
            ("rabbitmq_global_messages_dead_lettered_maxlen", "Dead letters from a full queue", dead(DeathReason::Overflow)),
            ("rabbitmq_global_messages_dead_lettered_delivery_limit", "Dead letters past a delivery limit", dead(DeathReason::DeliveryLimit)),
            ("duemq_timers_started", "Messages that an exchange began to hold", it.held),
            ("duemq_timers_fired", "Held messages that fell due", it.released),
            ("duemq_timers_cancelled", "Schedules that were cancelled or replaced", it.cancelled),
            ("duemq_messages_undeliverable", "Messages that had nowhere to go", it.undeliverable),
            ("duemq_undeliverable_dropped", "Undeliverable messages past their age or size limit", it.undeliverable_dropped),
            ("duemq_ignored_delays", "Publishes with an x-delay that no delayed exchange saw", it.ignored_delays),
        ]
    }
}

impl Collector for Exposition {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let endpoint = match self.scrape {
            Scrape::Totals => "aggregated",
            Scrape::PerObject => "per-object",
            Scrape::Detailed { .. } => "detailed",
        };
        let mut info = |name, help, labels: &[(&str, &str)]| {
            let labels: Vec<_> = labels.iter().map(|(name, value)| (*name, escaped(value))).collect();
            number(out.encode_descriptor(name, help, None, Gauge)?.encode_family(&labels)?, Gauge, 1)
        };
        let (node, cluster) = (("rabbitmq_node", &*self.node.name), ("rabbitmq_cluster", &*self.cluster));
        info("rabbitmq_identity_info", "Names", &[node, cluster, ("rabbitmq_endpoint", endpoint)])?;
        let versions =
            [("rabbitmq_version", &*self.node.rabbitmq_version), ("duemq_version", env!("CARGO_PKG_VERSION"))];
        info("rabbitmq_build_info", "Versions", &versions)?;
        if !matches!(self.scrape, Scrape::Detailed { .. }) {
            for (name, help, value) in self.gauges() {
                number(out.encode_descriptor(name, help, None, Gauge)?, Gauge, value)?;
            }
            for (name, help, value) in self.counters() {
                let mut encoder = out.encode_descriptor(name, help, None, Counter)?;
                let Some(name) = name.strip_prefix("rabbitmq_global_messages_") else {
                    number(encoder, Counter, value)?;
                    continue;
                };
                let share = self.share_of_links(name);
                number(encoder.encode_family(&PROTOCOL)?, Counter, value.saturating_sub(share))?;
                number(encoder.encode_family(&LINK_PROTOCOL)?, Counter, share)?;
            }
            self.paused(&mut out)?;
            self.members.iter().try_for_each(|status| members(&mut out, status))?;
            histograms(&mut out, &self.statistics.core, &self.statistics.sessions.links.body_sizes)?;
        }
        self.objects(&mut out, "queue", &self.queues, &QUEUES)?;
        self.objects(&mut out, "exchange", &self.exchanges, &EXCHANGES)
    }
}

/// Turns OpenMetrics into Prometheus's own text format, in which a counter is described under the name of its samples.
pub fn in_prometheus_format(open_metrics: &str) -> String {
    let (mut text, mut lines) = (String::with_capacity(open_metrics.len()), open_metrics.split('\n').peekable());
    while let Some(line) = lines.next().filter(|line| *line != "# EOF") {
        let counter = lines.peek().and_then(|next| next.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
        match counter.and_then(|name| Some((name, line.strip_prefix("# HELP ")?.strip_prefix(name)?))) {
            Some((name, help)) => {
                text += &format!("# HELP {name}_total{help}\n# TYPE {name}_total counter\n");
                lines.next();
            }
            None => text.extend([line, "\n"]),
        }
    }
    text
}

/// In the OpenMetrics text format. It covers all vhosts, so it needs `Role::Monitoring`.
pub async fn scrape(ops: &Management, who: &Identity, scrape: Scrape) -> Result<String> {
    let (vitals, all) = (ops.query(who, None, ReadVitals(Role::Monitoring)).await?, &Identity::Operator);
    // Only the leader lists queues and exchanges, so that a sum over all nodes is right.
    let (queues, exchanges) = match vitals.is_replica {
        true => Default::default(),
        false => (queues::rows(ops, all, None).await?, exchanges::rows(ops, all, None).await?),
    };
    let (node, members) = (node::view(ops, &vitals), cluster::status(ops, all).await?);
    let Vitals { cluster_name: cluster, statistics, .. } = vitals;
    let exposition = Exposition { scrape, node, cluster, members, statistics, queues, exchanges };
    blocking(move || {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(exposition));
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .map_err(|error| Error::Unavailable(error.to_string()))?;
        Ok(text)
    })
    .await
}
