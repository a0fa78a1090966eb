//! The commands of rabbitmq-diagnostics. A check that fails exits with 69.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};

use super::memory::{self, Unit};
use super::node::{alarms, is_unreachable, listeners};
use super::{Session, items, text};
use crate::Exit;

const CONNECT_PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum DiagnosticCommand {
    /// Check that the broker has started
    CheckRunning,
    /// Say whether the broker has started
    IsRunning,
    /// Say that the broker has finished starting: it answers nothing before
    IsBooting,
    /// Check that the disk has room
    #[command(alias = "check_local_alarms")]
    CheckAlarms,
    /// List the alarms
    Alarms,
    /// Check that the broker serves its virtual hosts and their queues
    #[command(aliases = ["check_if_metadata_store_is_initialized", "check_if_metadata_store_is_initialized_with_data"])]
    CheckVirtualHosts,
    /// Check that the cluster, and so every queue, has a leader
    CheckForQuorumQueuesWithoutAnElectedLeader {
        #[arg(hide = true)]
        pattern: Option<String>,
        #[arg(long = "across-all-vhosts", hide = true)]
        across_all_vhosts: bool,
    },
    /// Check that the others keep a majority if this node stops
    CheckIfNodeIsQuorumCritical,
    /// Check that the broker listens on a port
    CheckPortListener { port: u16 },
    /// Check that the broker listens for a protocol, such as amqp, amqps or http
    CheckProtocolListener { protocol: String },
    /// Check that each listener takes a TCP connection from here
    CheckPortConnectivity {
        /// Where to connect to [default: the listener's own address]
        #[arg(long)]
        address: Option<IpAddr>,
    },
    /// Check that no certificate ends soon
    CheckCertificateExpiration {
        #[arg(long, default_value_t = 4)]
        within: u32,
        #[arg(long, default_value = "weeks", ignore_case = true, value_parser = ["days", "weeks", "months", "years"])]
        unit: String,
    },
    /// Check that nothing is in use that RabbitMQ has deprecated
    CheckIfAnyDeprecatedFeaturesAreUsed,
    /// Check that no policy mirrors classic queues
    CheckIfClusterHasClassicQueueMirroringPolicy,
    /// List the listeners
    Listeners,
    /// Show the broker's memory by RabbitMQ's kinds. All of it is other_system
    MemoryBreakdown {
        #[arg(long, default_value = "gb", ignore_case = true)]
        unit: Unit,
    },
    /// Show the version of RabbitMQ that clients are told
    ServerVersion,
}

impl DiagnosticCommand {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        let Session { client, output, .. } = session;
        let say = |text: String| Ok(output.result(text, json!({"result": "ok"}))?);
        let check = |path: &[&str]| client.get(&[&["health", "checks"], path].concat()).send().map(drop);
        let node = || session.node_name();
        match self {
            Self::CheckRunning => check(&["is-in-service"]).and_then(|()| say(running(&node()))),
            Self::IsRunning => {
                match check(&["is-in-service"]) {
                    Ok(()) => Ok(output.result(running(&node()), json!({"result": true}))?),
                    Err(error) if is_unreachable(&error) && session.is_suspended() => Ok(output
                        .result("RabbitMQ is not running or has not fully booted yet", json!({"result": false}))?),
                    Err(error) => Err(error),
                }
            }
            Self::IsBooting => {
                client.get(&["cluster"]).answer()?;
                Ok(output.result(format!("RabbitMQ on node {} is fully booted", node()), json!({"result": false}))?)
            }
            Self::CheckAlarms => check(&["alarms"]).and_then(|()| say(no_alarms(&node()))),
            Self::Alarms => match alarms(items(&client.get(&["nodes"]).send()?)) {
                none if none.is_empty() => {
                    Ok(output.result(no_alarms(&node()), json!({"result": "ok", "alarms": []}))?)
                }
                raised => Ok(output.result(raised.join("; "), json!({"result": "ok", "local": raised}))?),
            },
            Self::CheckVirtualHosts | Self::CheckForQuorumQueuesWithoutAnElectedLeader { .. } => {
                check(&["virtual-hosts"]).and_then(|()| say(format!("Node {} reported all vhosts as running", node())))
            }
            Self::CheckIfNodeIsQuorumCritical => {
                check(&["node-is-quorum-critical"])?;
                say(format!("Node {} reported no quorum queues with minimum quorum", node()))
            }
            Self::CheckPortListener { port } => {
                check(&["port-listener", &port.to_string()])?;
                say(format!("A listener for port {port} is running on node {}.", node()))
            }
            Self::CheckProtocolListener { protocol } => {
                check(&["protocol-listener", &protocol])?;
                say(format!("A listener for protocol {protocol} is running on node {}.", node()))
            }
            Self::CheckPortConnectivity { address } => {
                let ports = connect_to_listeners(session, address)?.join(", ");
                say(format!("Successfully connected to ports {ports} on node {}", node()))
            }
            Self::CheckCertificateExpiration { within, unit } => {
                check(&["certificate-expiration", &within.to_string(), &unit])?;
                say(format!("No certificates are expiring within {within} {unit}."))
            }
            Self::CheckIfAnyDeprecatedFeaturesAreUsed => {
                require_none(&client.get(&["deprecated-features", "used"]).send()?, "deprecated features", |_| true)?;
                say("Cluster reported no deprecated features in use".into())
            }
            Self::CheckIfClusterHasClassicQueueMirroringPolicy => {
                let mirrors = |policy: &Value| !policy["definition"]["ha-mode"].is_null();
                for kind in ["policies", "operator-policies"] {
                    require_none(&client.get(&[kind]).send()?, "policies that mirror classic queues", mirrors)?;
                }
                say("Cluster reported no policies that enable classic queue mirroring".into())
            }
            Self::Listeners => match listeners(&own_listeners(session)?) {
                (json, _) if output.is_json() => Ok(output.result("", json!({"result": "ok", "listeners": json}))?),
                (_, lines) => Ok(lines.iter().try_for_each(|line| output.line(line))?),
            },
            Self::MemoryBreakdown { unit } => memory::print(session, unit),
            Self::ServerVersion => {
                let version = client.get(&["version"]).send()?;
                Ok(output.result(text(&version), json!({"result": "ok", "value": version}))?)
            }
        }
    }
}

fn running(node: &str) -> String {
    format!("RabbitMQ on node {node} is fully booted and running")
}

fn no_alarms(node: &str) -> String {
    format!("Node {node} reported no alarms, local or clusterwide")
}

fn require_none(list: &Value, what: &str, is_one: impl Fn(&Value) -> bool) -> anyhow::Result<()> {
    match items(list).filter(|item| is_one(item)).map(|item| text(&item["name"])).collect::<Vec<_>>() {
        none if none.is_empty() => Ok(()),
        names => Err(Exit::Unavailable.because(format!("there are {what}: {}", names.join(", ")))),
    }
}

/// In a cluster, the overview would give those of the leader.
fn own_listeners(session: &Session) -> anyhow::Result<Value> {
    match session.client.get(&["local", "node"]).send() {
        Err(_) if !session.client.is_local() => session.client.get(&["overview"]).send(),
        own => own,
    }
}

/// Gives the ports.
fn connect_to_listeners(session: &Session, chosen: Option<IpAddr>) -> anyhow::Result<Vec<String>> {
    if chosen.is_none() {
        session.client.require_local("check_port_connectivity without --address")?;
    }
    let (node, mut ports) = (own_listeners(session)?, Vec::new());
    for listener in items(&node["listeners"]) {
        let own = match text(&listener["ip_address"]).parse()? {
            // A container often has no address in IPv6, not even on loopback.
            own if IpAddr::is_unspecified(&own) => Ipv4Addr::LOCALHOST.into(),
            own => own,
        };
        let address = SocketAddr::new(chosen.unwrap_or(own), listener["port"].to_string().parse()?);
        TcpStream::connect_timeout(&address, session.client.timeout.unwrap_or(CONNECT_PATIENCE).min(CONNECT_PATIENCE))
            .map_err(|error| Exit::Unavailable.because(format!("cannot connect to {address}: {error}")))?;
        ports.push(address.port().to_string());
    }
    ports.dedup();
    Ok(ports)
}
