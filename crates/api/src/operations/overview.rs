//! The broker as a whole: its totals, rates and listeners.

use duemq_core::{DELAYED_EXCHANGE_TYPE, DiskState, ExchangeKind};
use serde::Serialize;
use utoipa::ToSchema;

use super::cluster_name;
use crate::rates::{broker_counts, sum_rated};
use crate::{BrokerStats, ChurnRates, Depth, Identity, Management, MessageStats, Result, Role};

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
    pub message_stats: OverviewStats,
    pub churn_rates: ChurnRates,
    pub disk_free_alarm: bool,
    /// Empty unless the user is a monitor.
    pub listeners: Vec<ListenerView>,
    /// Empty unless the user is a monitor.
    pub contexts: Vec<WebContext>,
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
        listener.protocol.starts_with("http").then(|| Self {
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

pub(super) fn exchange_types() -> Vec<ExchangeType> {
    let plain = ExchangeKind::ALL.map(|kind| (kind.name(), format!("AMQP {} exchange", kind.name())));
    let delayed = (DELAYED_EXCHANGE_TYPE, "Holds each message for its x-delay".to_owned());
    plain
        .into_iter()
        .chain([delayed])
        .map(|(name, description)| ExchangeType { name, description, enabled: true })
        .collect()
}

impl Management {
    pub async fn overview(&self, who: &Identity) -> Result<Overview> {
        let survey = self.read(who, Role::Management, |broker, who| {
            let seen = broker.connections().filter(|connection| who.sees_connection(connection));
            let sessions =
                seen.fold((0, 0), |(connections, channels), it| (connections + 1, channels + it.channels().len()));
            let about = (cluster_name(broker), broker.config().product.clone(), broker.config().version.clone());
            Ok((who.has(Role::Monitoring), about, sessions, broker.statistics().clone(), broker.disk_state()))
        });
        let (is_monitor, (cluster_name, product_name, version), (connections, channels), now, disk) = survey.await?;
        let (totals, rates) = (self.totals(who, None).await?, self.sampler.rates());
        let flow = match is_monitor {
            true => rates.of_broker(&now, broker_counts),
            false => sum_rated(totals.iter().map(|it| it.traffic(&rates))),
        };
        let broker = rates.of_broker(&now, |it| {
            [it.confirmed, it.unroutable_returned, it.unroutable_dropped, it.held, it.released, it.undeliverable]
        });
        let churn = rates.of_broker(&now, |it| {
            let (opened, closed) = (it.connections_opened, it.connections_closed);
            [
                opened,
                closed,
                it.channels_opened,
                it.channels_closed,
                it.queues_declared,
                it.queues_created,
                it.queues_deleted,
            ]
        });
        let listeners = if is_monitor { self.listeners() } else { Vec::new() };
        Ok(Overview {
            cluster_name,
            node: self.settings.node.clone(),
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
            default_queue_type: "classic",
            statistics_db_event_queue: 0,
            exchange_types: exchange_types(),
            object_totals: ObjectTotals {
                connections,
                channels,
                exchanges: totals.iter().map(|it| it.exchanges).sum(),
                queues: totals.iter().map(|it| it.queues).sum(),
                consumers: totals.iter().map(|it| it.consumers).sum(),
            },
            queue_totals: Depth::new(sum_rated(totals.iter().map(|it| it.depth(&rates)))),
            messages_delayed: totals.iter().map(|it| it.delayed).sum(),
            messages_undeliverable: totals.iter().map(|it| it.undeliverable).sum(),
            message_stats: OverviewStats {
                flow: MessageStats::new(flow),
                broker: is_monitor.then(|| BrokerStats::new(broker)),
            },
            churn_rates: ChurnRates::new(churn),
            disk_free_alarm: disk != DiskState::Roomy,
            contexts: listeners.iter().filter_map(WebContext::of).collect(),
            listeners,
        })
    }

    pub(crate) fn listeners(&self) -> Vec<ListenerView> {
        let views = self.settings.listeners.iter().map(|listener| ListenerView {
            node: self.settings.node.clone(),
            protocol: listener.protocol,
            ip_address: listener.address.ip().to_string(),
            port: listener.address.port(),
            tls: matches!(listener.protocol, "amqp/ssl" | "https"),
        });
        views.collect()
    }
}
