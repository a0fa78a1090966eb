//! The state of the shovels: its operations, and their endpoints under `/api/shovels`.

use std::sync::Arc;

use duemq_api::{Call, Json, Routes};
use duemq_management::{Error, Identity, Management, Result, Role, login, parameters, vhosts};
use serde::Serialize;
use utoipa::ToSchema;

use crate::shovel::{Phase, Shovel, State};
use crate::{COMPONENT, Progress, Shovels};

/// With RabbitMQ's names, where it has the field.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ShovelStatus {
    pub name: String,
    pub vhost: String,
    pub node: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    /// `starting`, `running` or `terminated`. A terminated shovel tries again by itself.
    pub state: &'static str,
    /// When it entered the state, in UTC.
    pub timestamp: String,
    /// `blocked` while the destination takes nothing, and otherwise `running`.
    pub blocked_status: &'static str,
    /// Why it is terminated or blocked, or has set a message aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Whose permissions its local end has. Null for the operator.
    pub creator: Option<String>,
    pub src_protocol: &'static str,
    pub src_uri: String,
    pub src_queue: Option<String>,
    pub src_exchange: Option<String>,
    pub src_exchange_key: Option<String>,
    pub dest_protocol: &'static str,
    pub dest_uri: String,
    pub dest_queue: Option<String>,
    pub dest_exchange: Option<String>,
    pub dest_exchange_key: Option<String>,
    /// Messages moved since it was set, restarted, or taken over by this node.
    pub forwarded: u64,
    /// Taken from the source, and not confirmed yet.
    pub pending: u64,
    /// Refused by the destination, and still unacknowledged at the source.
    pub set_aside: u64,
    /// Messages of AMQP 1.0 that it has had to convert to AMQP 0-9-1.
    pub converted: u64,
}

impl ShovelStatus {
    fn of(shovel: &Shovel, node: &str) -> Self {
        let Phase { state, since, attempt } = shovel.phase.borrow().clone();
        let Progress { forwarded, pending, converted, set_aside, refusal, blocked } = shovel.progress.borrow().clone();
        let (from, to, uris) = (&shovel.definition.source, &shovel.definition.destination, shovel.uris(attempt));
        let blocked_status = if blocked.is_some() { "blocked" } else { "running" };
        let (state, reason, set_aside) = match state {
            State::Starting => ("starting", None, 0),
            State::Running => ("running", blocked.or(refusal.filter(|_| set_aside > 0)), set_aside),
            State::Terminated(reason) => ("terminated", Some(reason), 0),
        };
        Self {
            name: shovel.parameter.name.clone(),
            vhost: shovel.vhost.clone(),
            node: node.into(),
            kind: "dynamic",
            state,
            timestamp: since.strftime("%F %T").to_string(),
            blocked_status,
            reason,
            creator: shovel.parameter.user.clone(),
            src_protocol: "amqp091",
            src_uri: uris.0.to_string(),
            src_queue: from.queue.clone(),
            src_exchange: from.exchange.clone(),
            src_exchange_key: from.exchange_key.clone(),
            dest_protocol: "amqp091",
            dest_uri: uris.1.to_string(),
            dest_queue: to.queue.clone(),
            dest_exchange: to.exchange.clone(),
            dest_exchange_key: to.exchange_key.clone(),
            forwarded,
            pending,
            set_aside,
            converted,
        }
    }
}

/// For a policymaker or a monitoring user, in the vhosts that they may enter.
async fn visible(ops: &Management, who: &Identity, vhost: Option<&str>) -> Result<Vec<Arc<Shovel>>> {
    let role = if who.has(Role::Policymaker) { Role::Policymaker } else { Role::Monitoring };
    let vhosts: Vec<_> = vhosts::definitions(ops, who, vhost, role).await?.iter().map(|vhost| vhost.id).collect();
    let shovels =
        ops.component::<Shovels>(COMPONENT).ok_or_else(|| Error::Unavailable("shovels are not running".into()))?;
    let mut all = shovels.review().await?;
    all.retain(|shovel| shovel.parameter.vhost.is_some_and(|id| vhosts.contains(&id)));
    Ok(all)
}

async fn named(ops: &Management, who: &Identity, vhost: &str, name: &str) -> Result<Arc<Shovel>> {
    let found = visible(ops, who, Some(vhost)).await?.into_iter().find(|shovel| shovel.parameter.name == name);
    found.ok_or_else(|| Error::missing("shovel", name))
}

pub async fn statuses(ops: &Management, who: &Identity, vhost: Option<&str>) -> Result<Vec<ShovelStatus>> {
    Ok(visible(ops, who, vhost).await?.iter().map(|shovel| ShovelStatus::of(shovel, &ops.settings().node)).collect())
}

pub async fn restart(ops: &Management, who: &Identity, vhost: &str, name: &str) -> Result<()> {
    login::authorize(ops, who, Role::Policymaker).await?;
    named(ops, who, vhost, name).await?.stop.send_replace(true);
    Ok(())
}

pub fn add_routes(routes: &mut Routes) {
    const ONE: &str = "/shovels/vhost/{vhost}/{name}";
    routes.get("/shovels /shovels/{vhost}", "The state of shovels", |c: Call| async move {
        statuses(&c.ops, &c.who, c.path.get("vhost")).await
    });
    routes.get(ONE, "The state of a shovel", |c: Call| async move {
        let shovel = named(&c.ops, &c.who, &c.path["vhost"], &c.path["name"]).await?;
        Ok(Json(ShovelStatus::of(&shovel, &c.ops.settings().node)))
    });
    routes.delete(ONE, "Delete a shovel", |c: Call| async move {
        parameters::clear(&c.ops, &c.who, COMPONENT, &c.path["vhost"], &c.path["name"]).await
    });
    routes.delete(&format!("{ONE}/restart"), "Restart a shovel", |c: Call| async move {
        restart(&c.ops, &c.who, &c.path["vhost"], &c.path["name"]).await
    });
}
