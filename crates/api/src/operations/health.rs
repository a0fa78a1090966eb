//! Health checks. Each passes through the broker's thread, so none passes while that is stuck.

use std::sync::atomic::Ordering;

use duemq_core::DiskState;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::own;
use crate::{Identity, Management, Result, Role};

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

    pub(super) fn ok(details: Value) -> Self {
        Self { status: "ok", reason: None, details }
    }

    pub(super) fn failed(reason: impl Into<String>, details: Value) -> Self {
        Self { status: "failed", reason: Some(reason.into()), details }
    }
}

/// RabbitMQ takes several names for each protocol.
fn protocol(name: &str) -> String {
    match name.trim().to_lowercase().as_str() {
        "amqp091" | "amqp0.9.1" | "amqp0-9-1" | "amqp0_9_1" => "amqp",
        "amqps" | "amqp091s" | "amqp+tls" | "amqp+ssl" | "amqp/tls" => "amqp/ssl",
        "http_api" | "management" | "ui" | "prometheus" | "http/prometheus" => "http",
        other => other,
    }
    .into()
}

impl Management {
    pub async fn health(&self, who: &Identity, check: HealthCheck) -> Result<Health> {
        let survey = self.inspect(who, Role::Management, |broker| {
            let connections = (broker.connections().len(), broker.config().limits.max_connections);
            (broker.disk_state(), connections, broker.epoch_ms() / 1000)
        });
        let ((disk, (connections, limit), now), listeners) = (survey.await?, &self.settings.listeners);
        Ok(match check {
            HealthCheck::Alarms if disk != DiskState::Roomy => Health::failed(
                "There are alarms in effect: the disk is nearly full",
                json!({"alarms": [{"node": self.settings.node, "resource": "disk"}]}),
            ),
            HealthCheck::ConnectionLimit if connections >= limit => {
                Health::failed("node connection limit is reached", json!({"limit": limit, "connections": connections}))
            }
            HealthCheck::Running | HealthCheck::ConnectionLimit => self.cluster_health(),
            HealthCheck::Alarms => Health::ok(json!({})),
            HealthCheck::QuorumCritical => self.quorum_health(),
            HealthCheck::Port(port) => match listeners.iter().map(|it| it.address.port()).collect::<Vec<_>>() {
                ports if ports.contains(&port) => Health::ok(json!({"port": port})),
                ports => Health::failed("No active listener", json!({"missing": port, "ports": ports})),
            },
            HealthCheck::Protocols(mut missing) => {
                let protocols: Vec<_> = listeners.iter().map(|it| it.protocol).collect();
                missing.retain(|name| !protocols.contains(&protocol(name).as_str()));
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

    /// Passes if the user may enter the vhost, and once all that the broker has taken so far is on disk.
    pub async fn aliveness(&self, who: &Identity, vhost: &str) -> Result<Health> {
        own!(vhost);
        self.write(who, Role::Management, move |broker, who| who.vhost(broker, &vhost).map(|_| Health::ok(json!({}))))
            .await
    }
}
