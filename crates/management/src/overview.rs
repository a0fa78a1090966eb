//! The broker as a whole: its totals, rates and listeners.

use duemq_broker::Broker;
use duemq_core::{Config, DELAYED_EXCHANGE_TYPE, DiskState, ExchangeKind};
use serde::Serialize;
use utoipa::ToSchema;

use crate::counters::BrokerStatistics;
use crate::node::Vitals;
use crate::totals::{Totals, totals_of};
use crate::{BrokerStats, ChurnRates, Depth, Identity, Management, MessageStats, Result, Role, Scope, UserQuery};

/// A monitor gets the figures of the whole broker, and another user those of their vhosts and connections.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Overview {
    pub cluster_name: String,
    pub node: String,
    /// What clients are told, as are the three versions after it.
    pub product_name: String,
    pub product_version: String,
    pub rabbitmq_version: String,
    pub management_version: String,
    pub duemq_version: &'static str,
    /// Text that says there is none, for clients that need the field.
    pub erlang_version: &'static str,
    pub erlang_full_version: &'static str,
    pub rates_mode: &'static str,
    pub disable_stats: bool,
    pub enable_queue_totals: bool,
    pub is_op_policy_updating_enabled: bool,
    pub default_queue_type: &'static str,
    pub statistics_db_event_queue: u64,
    pub exchange_types: Vec<ExchangeType>,
    pub object_totals: ObjectTotals,
    pub queue_totals: Depth,
    /// Held by exchanges until they are due.
    pub messages_delayed: u64,
    pub messages_undeliverable: u64,
    pub paused: Paused,
    /// The vhosts that have any of those, each with its number.
    #[serde(skip)]
    pub undeliverable_by_vhost: Vec<(String, u64)>,
    pub message_stats: OverviewStats,
    pub churn_rates: ChurnRates,
    pub disk_free_alarm: bool,
    /// Empty unless the user is a monitor.
    pub listeners: Vec<ListenerView>,
    /// Empty unless the user is a monitor.
    pub contexts: Vec<WebContext>,
}

/// How many of each are paused.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct Paused {
    pub queues: u64,
    pub exchanges: u64,
    /// Held messages that are paused one by one.
    pub schedules: u64,
}

/// Where the API and the console are served.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct WebContext {
    pub node: String,
    pub description: &'static str,
    pub path: &'static str,
    pub ip: String,
    /// Text, as in RabbitMQ.
    pub port: String,
    pub ssl: bool,
}

impl WebContext {
    fn of(listener: &ListenerView) -> Option<Self> {
        matches!(listener.protocol, "http" | "https").then(|| Self {
            node: listener.node.clone(),
            description: "DueMQ Management",
            path: "/",
            ip: listener.ip_address.clone(),
            port: listener.port.to_string(),
            ssl: listener.tls,
        })
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct OverviewStats {
    #[serde(flatten)]
    pub flow: MessageStats,
    /// Only for a monitor.
    #[serde(flatten)]
    pub broker: Option<BrokerStats>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ExchangeType {
    pub name: &'static str,
    pub description: String,
    pub enabled: bool,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ObjectTotals {
    pub connections: usize,
    pub channels: usize,
    pub exchanges: usize,
    pub queues: usize,
    pub consumers: usize,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ListenerView {
    pub node: String,
    pub protocol: &'static str,
    pub ip_address: String,
    pub port: u16,
    pub tls: bool,
}

pub(crate) fn exchange_types() -> Vec<ExchangeType> {
    let describe = |kind: ExchangeKind| match kind {
        ExchangeKind::ConsistentHash => "Picks one binding by a consistent hash, with its key as its weight".into(),
        ExchangeKind::ModulusHash => "Picks one binding by the hash of the routing key".into(),
        ExchangeKind::Random | ExchangeKind::LocalRandom => "Picks one binding at random".into(),
        _ => format!("AMQP {} exchange", kind.name()),
    };
    let plain = ExchangeKind::ALL.map(|kind| (kind.name(), describe(kind)));
    let delayed = (DELAYED_EXCHANGE_TYPE, "Holds each message for its x-delay".to_owned());
    plain
        .into_iter()
        .chain([delayed])
        .map(|(name, description)| ExchangeType { name, description, enabled: true })
        .collect()
}

/// What the caller may know of the broker and its connections.
struct Outline {
    vitals: Vitals,
    is_monitor: bool,
    connections: usize,
    channels: usize,
}

struct ReadOutline;

impl UserQuery for ReadOutline {
    type Answer = Outline;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<Outline> {
        let seen = broker.sessions().iter().filter(|session| scope.who.sees_connection(&session.protocol));
        let (connections, channels) =
            seen.fold((0, 0), |(connections, channels), it| (connections + 1, channels + it.protocol.channel_count()));
        Ok(Outline { vitals: Vitals::of(broker), is_monitor: scope.who.has(Role::Monitoring), connections, channels })
    }
}

pub async fn get(ops: &Management, who: &Identity) -> Result<Overview> {
    let Outline { vitals, is_monitor, connections, channels } = ops.query(who, None, ReadOutline).await?;
    let Vitals {
        cluster_name,
        config: Config { product: product_name, version, default_queue_kind, .. },
        statistics,
        disk,
        ..
    } = vitals;
    let totals = totals_of(ops, who, None).await?;
    let rates = ops.rates(1);
    let flow = match is_monitor {
        true => rates.of_broker(&statistics, BrokerStatistics::messages),
        false => Totals::traffic(&totals, &rates),
    };
    let listeners = if is_monitor { listener_views(ops) } else { Vec::new() };
    Ok(Overview {
        cluster_name,
        node: ops.settings.node.clone(),
        product_name,
        product_version: version.clone(),
        rabbitmq_version: version.clone(),
        management_version: version,
        duemq_version: env!("CARGO_PKG_VERSION"),
        erlang_version: "none",
        erlang_full_version: "none (DueMQ is written in Rust)",
        rates_mode: "basic",
        disable_stats: false,
        enable_queue_totals: false,
        is_op_policy_updating_enabled: true,
        default_queue_type: default_queue_kind.name(),
        statistics_db_event_queue: 0,
        exchange_types: exchange_types(),
        object_totals: ObjectTotals {
            connections,
            channels,
            exchanges: totals.iter().map(|it| it.exchanges).sum(),
            queues: totals.iter().map(|it| it.queues).sum(),
            consumers: totals.iter().map(|it| it.consumers).sum(),
        },
        queue_totals: Totals::depth(&totals, &rates),
        messages_delayed: totals.iter().map(|it| it.delayed).sum(),
        messages_undeliverable: totals.iter().map(|it| it.undeliverable).sum(),
        paused: Paused {
            queues: totals.iter().map(|it| it.paused_queues).sum(),
            exchanges: totals.iter().map(|it| it.paused_exchanges).sum(),
            schedules: totals.iter().map(|it| it.paused_schedules).sum(),
        },
        undeliverable_by_vhost: totals
            .iter()
            .filter(|it| it.undeliverable > 0)
            .map(|it| (it.vhost.name.clone(), it.undeliverable))
            .collect(),
        message_stats: OverviewStats {
            flow,
            broker: is_monitor.then(|| rates.of_broker(&statistics, BrokerStatistics::own)),
        },
        churn_rates: rates.of_broker(&statistics, BrokerStatistics::churn),
        disk_free_alarm: disk != DiskState::Roomy,
        contexts: listeners.iter().filter_map(WebContext::of).collect(),
        listeners,
    })
}

fn listener_views(ops: &Management) -> Vec<ListenerView> {
    let views = ops.settings.listeners.iter().map(|listener| ListenerView {
        node: ops.settings.node.clone(),
        protocol: listener.protocol,
        ip_address: listener.address.ip().to_string(),
        port: listener.address.port(),
        tls: matches!(listener.protocol, "amqp/ssl" | "https"),
    });
    views.collect()
}
