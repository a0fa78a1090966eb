//! Health checks. Each passes through the broker's thread, so none passes while that is stuck.

use std::sync::atomic::Ordering;

use duemq_broker::Broker;
use duemq_core::DiskState;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::cluster::{cluster_health, quorum_health};
use crate::node::{ReadVitals, Vitals};
use crate::{Attempt, Identity, Management, Result, Role, Scope, UserCommand};

#[derive(Clone, Debug)]
pub enum HealthCheck {
    /// The broker answers, which means that every vhost and all definitions are loaded.
    Running,
    Alarms,
    ConnectionLimit,
    Port(u16),
    /// Each of these protocols has a listener.
    Protocols(Vec<String>),
    /// No certificate ends within this many seconds.
    Certificates(u64),
    /// Stopping this node would cost no queue its quorum.
    QuorumCritical,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Health {
    /// `ok` or `failed`.
    pub status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(flatten)]
    pub details: Value,
}

impl Health {
    pub fn is_ok(&self) -> bool {
        self.status == "ok"
    }

    pub(crate) fn ok(details: Value) -> Self {
        Self { status: "ok", reason: None, details }
    }

    pub(crate) fn failed(reason: impl Into<String>, details: Value) -> Self {
        Self { status: "failed", reason: Some(reason.into()), details }
    }
}

/// RabbitMQ takes several names for each protocol.
fn protocol(name: &str) -> String {
    match name.trim().to_lowercase().as_str() {
        "amqp091" | "amqp0.9.1" | "amqp0-9-1" | "amqp0_9_1" | "amqp10" | "amqp1.0" | "amqp1-0" => "amqp",
        "amqps" | "amqp091s" | "amqp+tls" | "amqp+ssl" | "amqp/tls" => "amqp/ssl",
        "http_api" | "management" | "ui" => "http",
        "prometheus" => "http/prometheus",
        other => other,
    }
    .into()
}

pub async fn check(ops: &Management, who: &Identity, check: HealthCheck) -> Result<Health> {
    let Vitals { disk, connections, config, epoch_ms, .. } = ops.query(who, None, ReadVitals(Role::Management)).await?;
    let (limit, now, listeners) = (config.limits.max_connections, epoch_ms / 1000, &ops.settings.listeners);
    Ok(match check {
        HealthCheck::Alarms if disk != DiskState::Roomy => Health::failed(
            "There are alarms in effect: the disk is nearly full",
            json!({"alarms": [{"node": ops.settings.node, "resource": "disk"}]}),
        ),
        HealthCheck::ConnectionLimit if connections >= limit => {
            Health::failed("node connection limit is reached", json!({"limit": limit, "connections": connections}))
        }
        HealthCheck::Running => cluster_health(ops, false).await,
        HealthCheck::ConnectionLimit => cluster_health(ops, true).await,
        HealthCheck::Alarms => Health::ok(json!({})),
        HealthCheck::QuorumCritical => quorum_health(ops).await,
        HealthCheck::Port(port) => match listeners.iter().map(|it| it.address.port()).collect::<Vec<_>>() {
            ports if ports.contains(&port) => Health::ok(json!({"port": port})),
            ports => Health::failed("No active listener", json!({"missing": port, "ports": ports})),
        },
        HealthCheck::Protocols(mut missing) => {
            let protocols: Vec<_> = listeners.iter().map(|it| it.protocol).collect();
            // Every HTTP listener serves the metrics.
            let serves =
                |wanted: &str, own: &str| own == wanted || (wanted == "http/prometheus" && own.starts_with("http"));
            missing.retain(|name| !protocols.iter().any(|own| serves(&protocol(name), own)));
            match missing.is_empty() {
                true => Health::ok(json!({"protocols": protocols})),
                false => Health::failed("No active listener", json!({"missing": missing, "protocols": protocols})),
            }
        }
        HealthCheck::Certificates(seconds) => {
            let ending = listeners.iter().filter_map(|it| {
                let end = it.certificate_ends.as_ref()?.load(Ordering::Relaxed);
                let about = || json!({"protocol": it.protocol, "port": it.address.port(), "expires_on": end});
                (end <= now.saturating_add(seconds)).then(about)
            });
            match ending.collect::<Vec<_>>() {
                ending if ending.is_empty() => Health::ok(json!({})),
                ending => Health::failed("Certificates expiring", json!({"expired": ending})),
            }
        }
    })
}

struct ProveAlive;

impl UserCommand for ProveAlive {
    type Outcome = ();

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<()> {
        Ok(scope.vhost(broker.core()).map(drop)?)
    }
}

/// Passes if the user may enter the vhost, and once all that the broker has taken so far is on disk.
pub async fn aliveness(ops: &Management, who: &Identity, vhost: &str) -> Result<Health> {
    ops.command(who, Some(vhost), ProveAlive).await.map(|()| Health::ok(json!({})))
}
