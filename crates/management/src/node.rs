//! This node: its memory, disk and file descriptors.

use duemq_broker::Broker;
use duemq_core::{Config, DiskState};
use duemq_store::Space;
use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::counters::BrokerStatistics;
use crate::error::found;
use crate::login::authorize_on_any_node;
use crate::overview::{ExchangeType, exchange_types};
use crate::parameters::cluster_name_in;
use crate::{Identity, Management, Result, Role, Scope, UserQuery};

/// Clients fail to read a breakdown that lacks one of these.
const ERLANG_MEMORY: &str = "allocated_unused atom binary code connection_channels connection_other connection_readers
    connection_writers metadata_store metadata_store_ets metrics mgmt_db mnesia msg_index other_ets other_proc plugins
    queue_procs quorum_ets quorum_queue_procs reserved_unallocated stream_queue_coordinator_procs stream_queue_procs
    stream_queue_replica_reader_procs";

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct NodeView {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub running: bool,
    pub being_drained: bool,
    pub partitions: Vec<String>,
    pub os_pid: String,
    /// Milliseconds.
    pub uptime: u64,
    pub processors: usize,
    /// Resident bytes.
    pub mem_used: u64,
    /// The machine's memory. The backlog lives on disk, so there is no watermark and no memory alarm.
    pub mem_limit: u64,
    pub mem_alarm: bool,
    pub disk_free: u64,
    pub disk_total: u64,
    pub disk_free_limit: u64,
    pub disk_free_alarm: bool,
    /// Bytes in run files.
    pub disk_used: u64,
    pub fd_used: u64,
    pub fd_total: u64,
    pub sockets_used: usize,
    pub sockets_total: usize,
    pub db_dir: String,
    pub rates_mode: &'static str,
    pub rabbitmq_version: String,
    pub enabled_plugins: Vec<&'static str>,
    pub exchange_types: Vec<ExchangeType>,
}

/// A line of a file under /proc that counts kilobytes, in bytes.
fn kernel_figure(file: &str, name: &str) -> u64 {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    let kilobytes = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
    kilobytes.unwrap_or(0u64) * 1024
}

fn resident_bytes() -> u64 {
    kernel_figure("/proc/self/status", "VmRSS:")
}

/// What a node knows of itself, whether it leads its cluster or not.
pub(crate) struct Vitals {
    pub config: Config,
    pub cluster_name: String,
    pub is_replica: bool,
    pub epoch_ms: u64,
    pub statistics: BrokerStatistics,
    pub connections: usize,
    pub disk: DiskState,
    space: Space,
    disk_free_limit: u64,
    run_bytes: u64,
}

impl Vitals {
    pub fn of(broker: &Broker) -> Self {
        let core = broker.core();
        Self {
            config: core.config().clone(),
            cluster_name: cluster_name_in(core),
            is_replica: core.role() == duemq_core::Role::Replica,
            epoch_ms: core.clock().epoch_ms(),
            statistics: BrokerStatistics::of(broker),
            connections: broker.sessions().len(),
            disk: core.disk_state(),
            space: core.space().unwrap_or_default(),
            disk_free_limit: core.disk_free_limit(),
            run_bytes: core.state().store().run_bytes(),
        }
    }
}

/// For a caller with this role.
pub(crate) struct ReadVitals(pub Role);

impl UserQuery for ReadVitals {
    type Answer = Vitals;
    const ON_REPLICA: bool = true;

    fn role(&self) -> Role {
        self.0
    }

    fn answer(self, broker: &Broker, _: &Scope) -> Result<Vitals> {
        Ok(Vitals::of(broker))
    }
}

pub async fn get(ops: &Management, who: &Identity) -> Result<NodeView> {
    Ok(view(ops, &ops.query(who, None, ReadVitals(Role::Monitoring)).await?))
}

/// The RabbitMQ version that clients are told.
pub async fn version(ops: &Management, who: &Identity) -> Result<String> {
    Ok(ops.query(who, None, ReadVitals(Role::Management)).await?.config.version)
}

pub(crate) fn view(ops: &Management, vitals: &Vitals) -> NodeView {
    NodeView {
        name: ops.settings.node.clone(),
        kind: "disc",
        running: true,
        being_drained: false,
        partitions: Vec::new(),
        os_pid: std::process::id().to_string(),
        uptime: ops.started.elapsed().as_millis() as u64,
        processors: std::thread::available_parallelism().map_or(1, usize::from),
        mem_used: resident_bytes(),
        mem_limit: kernel_figure("/proc/meminfo", "MemTotal:"),
        mem_alarm: false,
        disk_free: vitals.space.free,
        disk_total: vitals.space.total,
        disk_free_limit: vitals.disk_free_limit,
        disk_free_alarm: vitals.disk != DiskState::Roomy,
        disk_used: vitals.run_bytes,
        fd_used: std::fs::read_dir("/proc/self/fd").map_or(0, |all| all.count() as u64),
        fd_total: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
        sockets_used: vitals.connections,
        sockets_total: vitals.config.limits.max_connections,
        db_dir: ops.settings.data_dir.display().to_string(),
        rates_mode: "basic",
        rabbitmq_version: vitals.config.version.clone(),
        enabled_plugins: ops.settings.plugins.into(),
        exchange_types: exchange_types(),
    }
}

/// In RabbitMQ's form. Its kinds of memory are Erlang's, so all is under `other_system`.
pub async fn memory(ops: &Management, who: &Identity, node: &str) -> Result<Value> {
    authorize_on_any_node(ops, who, Role::Monitoring).await?;
    found(node == ops.settings.node, "node that answers here and is called", node)?;
    let (rss, mut memory): (_, Value) =
        (resident_bytes(), ERLANG_MEMORY.split_whitespace().map(|it| (it, 0)).collect());
    (memory["strategy"], memory["other_system"]) = ("rss".into(), rss.into());
    memory["total"] = json!({"rss": rss, "allocated": rss, "erlang": 0});
    Ok(json!({"memory": memory}))
}
