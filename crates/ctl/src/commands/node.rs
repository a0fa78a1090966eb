//! The broker as a whole: its state, stopping it, and backups.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use serde_json::{Value, json};

use super::{Session, items, text};
use crate::Exit;
use crate::failure::Failure;
use crate::output::plain;
use crate::socket::Landmark;

const STARTUP_PATIENCE: Duration = Duration::from_secs(300);

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum NodeCommand {
    /// Show the broker's version, resources, totals and listeners
    Status {
        /// Not used: sizes are in bytes
        #[arg(long, hide = true)]
        unit: Option<String>,
    },
    /// Show the cluster's nodes
    ClusterStatus,
    /// Show the status, the clients and all that is declared, without passwords
    Report,
    /// Check that the broker answers
    Ping,
    /// Wait until the broker answers, for 300 seconds unless --timeout is given
    AwaitStartup,
    /// The same, with rabbitmqctl's words
    Wait {
        /// Not read
        pid_file: Option<PathBuf>,
        /// Give up when this process has ended
        #[arg(short = 'P', long)]
        pid: Option<u32>,
    },
    /// Check that the broker answers and, in a cluster, reaches a leader
    NodeHealthCheck,
    /// Wait until this many nodes are running, for 300 seconds unless --timeout is given
    AwaitOnlineNodes { count: usize },
    /// Check that a feature flag exists, or `all`: each is always enabled
    EnableFeatureFlag { name: String },
    /// Show the version of this program
    Version,
    /// Give the cluster a name
    SetClusterName { name: String },
    /// Stop the broker on this machine, and wait until it has stopped
    #[command(visible_alias = "shutdown")]
    Stop {
        #[arg(hide = true)]
        pid_file: Option<PathBuf>,
        /// Succeed if it is not running
        #[arg(long)]
        idempotent: bool,
        #[arg(long, alias = "no-wait", hide = true)]
        wait: bool,
    },
    /// Have the broker on this machine copy all its data to a new or empty folder, while it goes on serving
    Backup { folder: PathBuf },
}

pub(super) fn is_unreachable(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Failure>().is_some_and(|failure| failure.exit == Exit::Unavailable && !failure.is_final)
}

pub(super) fn ping(session: &Session) -> anyhow::Result<()> {
    session.client.get(&["cluster-name"]).send().map(drop)
}

impl NodeCommand {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        let Session { client, output, .. } = session;
        match self {
            Self::Status { .. } => status(session),
            Self::Report => super::report::print(session),
            Self::ClusterStatus => match client.get(&["cluster"]).send_if_found()? {
                Some(status) => super::cluster::print_status(session, status),
                None => single_node_status(session),
            },
            Self::Ping => ping(session).and_then(|()| Ok(output.result("Ping succeeded", json!({"result": "ok"}))?)),
            Self::AwaitStartup => patiently(session, || ping(session)),
            Self::Wait { pid, .. } => {
                patiently(session, || match pid {
                    Some(pid) if !Path::new(&format!("/proc/{pid}")).exists() => {
                        Err(Exit::Software.because("process is not running"))
                    }
                    _ => ping(session),
                })?;
                let node = session.node_name();
                output.inform(format!("Waiting for applications 'rabbit_and_plugins' to start on node '{node}'"))?;
                Ok(output.inform(format!("Applications 'rabbit_and_plugins' are running on node '{node}'"))?)
            }
            Self::NodeHealthCheck => {
                client.get(&["healthchecks", "node"]).send()?;
                Ok(output.inform("Health check passed")?)
            }
            Self::AwaitOnlineNodes { count } => {
                output.inform(format!("Waiting until at least {count} nodes are running ..."))?;
                patiently(session, || require_nodes(session, count))
            }
            Self::EnableFeatureFlag { name } => {
                output.inform(format!("Enabling feature flag \"{name}\" ..."))?;
                let request = client.put(&["feature-flags", &name, "enable"], json!({}));
                request.send_or(Exit::Usage, "DueMQ has no such feature flag; list_feature_flags shows them").map(drop)
            }
            Self::Version => {
                let version = session.as_rabbitmqctl.as_deref().unwrap_or(env!("CARGO_PKG_VERSION"));
                Ok(output.result(version, json!({"version": version}))?)
            }
            Self::SetClusterName { name } => {
                output.inform(format!("Setting cluster name to {name} ..."))?;
                client.put(&["cluster-name"], json!({"name": name})).send().map(drop)
            }
            Self::Stop { idempotent, .. } => {
                client.require_local("stop")?;
                output.inform("Stopping the broker ...")?;
                // Unlike a ping, this is answered without a leader too.
                match client.get(&["cluster"]).answer().map(drop) {
                    Err(error) if idempotent && is_unreachable(&error) => Ok(()),
                    reached => reached.and_then(|()| client.post(&["local", "stop"]).send().map(drop)),
                }
            }
            Self::Backup { folder } => backup(session, &folder),
        }
    }
}

fn require_nodes(session: &Session, count: usize) -> anyhow::Result<()> {
    let nodes = session.client.get(&["nodes"]).query("columns", Some("running")).send()?;
    match items(&nodes).filter(|node| node["running"] == true).count() {
        running if running < count => Err(Exit::Unavailable.because(format!("{running} of {count} nodes are running"))),
        _ => Ok(()),
    }
}

/// Tries again while the broker is unavailable.
pub(super) fn patiently(session: &Session, attempt: impl Fn() -> anyhow::Result<()>) -> anyhow::Result<()> {
    let (start, patience) = (Instant::now(), session.client.timeout.unwrap_or(STARTUP_PATIENCE));
    loop {
        match attempt() {
            Err(error) if is_unreachable(&error) && start.elapsed() < patience => {
                std::thread::sleep(Duration::from_millis(50));
            }
            outcome => return outcome,
        }
    }
}

fn backup(session: &Session, folder: &Path) -> anyhow::Result<()> {
    session.client.require_local("backup")?;
    let folder = std::path::absolute(folder)?;
    let path = folder.to_str().context("the folder's name is not UTF-8")?;
    session.output.inform(format!("Backing up to \"{path}\" ..."))?;
    let request = json!({"path": path, "landmark": Landmark::nearest(&folder)});
    let report = session.client.post(&["local", "backup"]).body(request.to_string()).send()?;
    Ok(session.output.result(format!("Backed up {} bytes", report["bytes"]), report.clone())?)
}

/// Titled groups of lines, as rabbitmqctl prints a status.
pub(super) fn print(session: &Session, json: Value, sections: &[(&str, Vec<String>)]) -> anyhow::Result<()> {
    if session.output.is_json() {
        return Ok(session.output.result("", json)?);
    }
    for (index, (title, lines)) in sections.iter().enumerate() {
        let heading = ["", title, ""].into_iter().skip(usize::from(index == 0));
        let none = lines.is_empty().then_some("(none)");
        heading.chain(lines.iter().map(String::as_str)).chain(none).try_for_each(|line| session.output.line(line))?;
    }
    Ok(())
}

fn labelled(object: &Value, labels: &[(&str, &str)]) -> Vec<String> {
    let present = labels.iter().filter_map(|(label, pointer)| Some((label, object.pointer(pointer)?)));
    present.filter(|(_, value)| !value.is_null()).map(|(label, value)| format!("{label}: {}", plain(value))).collect()
}

pub(super) fn alarms<'a>(nodes: impl Iterator<Item = &'a Value>) -> Vec<String> {
    let raised = nodes.flat_map(|node| {
        let kinds = [("disk_free_alarm", "Free disk space"), ("mem_alarm", "Memory")];
        kinds.into_iter().filter(|(field, _)| node[*field] == true).map(|(_, kind)| (kind, text(&node["name"])))
    });
    raised.map(|(kind, node)| format!("{kind} alarm on node {node}")).collect()
}

pub(super) fn listeners(overview: &Value) -> (Value, Vec<String>) {
    let each =
        || items(&overview["listeners"]).map(|it| (&it["node"], &it["ip_address"], &it["port"], &it["protocol"]));
    let json = each()
        .map(|(node, ip, port, protocol)| json!({"node": node, "interface": ip, "port": port, "protocol": protocol}));
    let lines = each()
        .map(|(_, ip, port, protocol)| format!("Interface: {}, port: {port}, protocol: {}", text(ip), text(protocol)));
    (json.collect(), lines.collect())
}

fn status(session: &Session) -> anyhow::Result<()> {
    let overview = session.client.get(&["overview"]).send()?;
    session.output.inform(format!("Status of node {} ...", text(&overview["node"])))?;
    let node = session.client.get(&["nodes", text(&overview["node"])]).send()?;
    let vhosts = session.client.get(&["vhosts"]).query("columns", Some("name")).send()?;
    let (totals, (listeners, listener_lines)) = (&overview["object_totals"], listeners(&overview));
    let status = json!({
        "pid": text(&node["os_pid"]).parse::<u32>().ok(),
        "node": node["name"],
        "uptime": node["uptime"].as_u64().map(|ms| ms / 1000),
        "duemq_version": overview["duemq_version"],
        "rabbitmq_version": overview["rabbitmq_version"],
        "data_directory": node["db_dir"],
        "alarms": alarms([&node].into_iter()),
        "memory": {"total": {"rss": node["mem_used"]}},
        "file_descriptors": {"total_used": node["fd_used"], "total_limit": node["fd_total"]},
        "disk_free": node["disk_free"],
        "disk_free_limit": node["disk_free_limit"],
        "totals": {
            "connection_count": totals["connections"],
            "queue_count": totals["queues"],
            "virtual_host_count": items(&vhosts).count(),
            "delayed_message_count": overview["messages_delayed"],
        },
        "listeners": listeners,
    });
    let lines = |labels| labelled(&status, labels);
    let runtime = [
        ("OS PID", "/pid"),
        ("Uptime (seconds)", "/uptime"),
        ("DueMQ version", "/duemq_version"),
        ("RabbitMQ version", "/rabbitmq_version"),
        ("Node name", "/node"),
    ];
    let totals = [
        ("Connection count", "/totals/connection_count"),
        ("Queue count", "/totals/queue_count"),
        ("Virtual host count", "/totals/virtual_host_count"),
        ("Delayed message count", "/totals/delayed_message_count"),
    ];
    let sections = [
        ("Runtime", lines(&runtime)),
        ("Data directory", lines(&[("Node data directory", "/data_directory")])),
        ("Alarms", alarms([&node].into_iter())),
        ("Memory", lines(&[("Total memory used (bytes)", "/memory/total/rss")])),
        (
            "File Descriptors",
            lines(&[("Total", "/file_descriptors/total_used"), ("Limit", "/file_descriptors/total_limit")]),
        ),
        ("Free Disk Space", lines(&[("Low watermark (bytes)", "/disk_free_limit"), ("Free (bytes)", "/disk_free")])),
        ("Totals", lines(&totals)),
        ("Listeners", listener_lines),
    ];
    print(session, status, &sections)
}

fn single_node_status(session: &Session) -> anyhow::Result<()> {
    let overview = session.client.get(&["overview"]).send()?;
    session.output.inform(format!("Cluster status of node {} ...", text(&overview["node"])))?;
    let nodes = session.client.get(&["nodes"]).send()?;
    let names = |is_chosen: fn(&&Value) -> bool| -> Vec<String> {
        items(&nodes).filter(is_chosen).map(|node| text(&node["name"]).into()).collect()
    };
    let (all, running) = (names(|_| true), names(|node| node["running"] == true));
    let (alarms, (listeners, listener_lines)) = (alarms(items(&nodes)), listeners(&overview));
    let status = json!({
        "cluster_name": overview["cluster_name"],
        "disk_nodes": all,
        "running_nodes": running,
        "partitions": {},
        "alarms": alarms,
        "listeners": {text(&overview["node"]): listeners},
    });
    let sections = [
        ("Basics", labelled(&status, &[("Cluster name", "/cluster_name")])),
        ("Disk Nodes", all),
        ("Running Nodes", running),
        ("Alarms", alarms),
        ("Listeners", listener_lines),
    ];
    print(session, status, &sections)
}
