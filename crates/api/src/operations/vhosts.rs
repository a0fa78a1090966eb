//! Virtual hosts.

use std::collections::BTreeMap;
use std::sync::Arc;

use duemq_core::{Broker, Permission, QueueKind, VhostDefinition};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Grant, check_name, own};
use crate::error::{found, invalid};
use crate::{Depth, Error, Identity, Management, MessageStats, Result, Role, json};

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct VhostView {
    pub name: String,
    #[serde(flatten)]
    pub about: VhostMetadata,
    /// The same once more, as RabbitMQ has it.
    pub metadata: VhostMetadata,
    pub tracing: bool,
    pub cluster_state: BTreeMap<String, String>,
    #[serde(flatten)]
    pub depth: Depth,
    /// The sums over its queues.
    pub message_stats: MessageStats,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct VhostMetadata {
    pub description: String,
    pub tags: Vec<String>,
    pub default_queue_type: &'static str,
    pub protected_from_deletion: bool,
}

impl VhostMetadata {
    pub(super) fn of(it: &VhostDefinition) -> Self {
        Self {
            description: it.description.clone(),
            tags: it.tags.clone(),
            default_queue_type: it.default_queue_kind.name(),
            protected_from_deletion: it.is_protected_from_deletion,
        }
    }
}

/// What is left out stays as it is.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(default)]
pub struct NewVhost {
    pub description: Option<String>,
    #[serde(deserialize_with = "json::tags")]
    pub tags: Option<Vec<String>>,
    /// `classic` or `quorum`.
    #[serde(alias = "defaultqueuetype")]
    pub default_queue_type: Option<String>,
    pub protected_from_deletion: Option<bool>,
}

impl NewVhost {
    /// Returns whether the vhost is new. Its creator then gets all permissions in it.
    pub(crate) fn store(&self, broker: &mut Broker, creator: &Identity, name: &str) -> Result<bool> {
        let is_new = broker.state().vhost_named(name).is_none();
        let vhost = broker.set_vhost(self.checked(broker, name)?);
        if let Some(user) = creator.name().filter(|_| is_new) {
            broker.set_permission(Permission { vhost, ..Grant::everything().checked(user)? })?;
        }
        Ok(is_new)
    }

    /// The vhost as it would be afterwards.
    pub(crate) fn checked(&self, broker: &Broker, name: &str) -> Result<VhostDefinition> {
        check_name("vhost", name)?;
        let before = broker.state().vhost_named(name).map(|it| VhostDefinition::clone(&it.definition));
        let before = before.unwrap_or_default();
        Ok(VhostDefinition {
            id: before.id,
            name: name.into(),
            description: self.description.clone().unwrap_or(before.description),
            tags: self.tags.clone().unwrap_or(before.tags),
            is_protected_from_deletion: self.protected_from_deletion.unwrap_or(before.is_protected_from_deletion),
            default_queue_kind: match self.default_queue_type.as_deref() {
                None | Some("undefined" | "") => before.default_queue_kind,
                Some("classic") => QueueKind::Classic,
                Some("quorum") => QueueKind::Quorum,
                Some(other) => invalid!("default_queue_type must be classic or quorum, not '{}'", other.escape_debug()),
            },
        })
    }
}

impl Management {
    /// A monitor sees all of them, and their totals.
    pub async fn vhosts(&self, who: &Identity) -> Result<Vec<VhostView>> {
        self.vhost_views(who, None).await
    }

    pub async fn vhost(&self, who: &Identity, name: &str) -> Result<VhostView> {
        self.authorize(who, Role::Administrator).await?;
        self.vhost_views(who, Some(name)).await?.pop().ok_or_else(|| Error::NoVhost(name.into()))
    }

    pub(crate) async fn vhost_definitions(
        &self,
        who: &Identity,
        name: Option<&str>,
    ) -> Result<Vec<Arc<VhostDefinition>>> {
        let name = name.map(String::from);
        self.read(who, Role::Management, move |broker, who| {
            Ok(who.vhosts(broker, name.as_deref())?.iter().map(|vhost| vhost.definition.clone()).collect())
        })
        .await
    }

    async fn vhost_views(&self, who: &Identity, name: Option<&str>) -> Result<Vec<VhostView>> {
        let (totals, rates) = (self.totals(who, name).await?, self.sampler.rates());
        let views = totals.iter().map(|totals| {
            let metadata = VhostMetadata::of(&totals.vhost);
            VhostView {
                name: totals.vhost.name.clone(),
                about: metadata.clone(),
                metadata,
                tracing: false,
                cluster_state: [(self.settings.node.clone(), "running".into())].into(),
                depth: Depth::new(totals.depth(&rates)),
                message_stats: MessageStats::new(totals.traffic(&rates)),
            }
        });
        Ok(views.collect())
    }

    /// A user who creates a vhost gets all permissions in it.
    pub async fn set_vhost(&self, who: &Identity, name: &str, vhost: NewVhost) -> Result<bool> {
        own!(name);
        self.write(who, Role::Administrator, move |broker, who| vhost.store(broker, who, &name)).await
    }

    pub async fn protect_vhost(&self, who: &Identity, name: &str, is_protected: bool) -> Result<()> {
        own!(name);
        self.write(who, Role::Administrator, move |broker, who| {
            who.vhost(broker, &name)?;
            let change = NewVhost { protected_from_deletion: Some(is_protected), ..NewVhost::default() };
            change.store(broker, who, &name).map(drop)
        })
        .await
    }

    /// With all that is in it. Its connections are closed.
    pub async fn delete_vhost(&self, who: &Identity, name: &str) -> Result<()> {
        own!(name);
        self.write(who, Role::Administrator, move |broker, _| match broker.state().vhost_named(&name) {
            Some(vhost) if vhost.definition.is_protected_from_deletion => Err(Error::Protected(name)),
            _ => found(broker.delete_vhost(&name), "vhost", &name),
        })
        .await
    }
}
