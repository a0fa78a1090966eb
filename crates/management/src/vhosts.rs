//! Virtual hosts.

use std::collections::BTreeMap;
use std::sync::Arc;

use duemq_broker::Broker;
use duemq_core::{Core, QueueKind, VhostDefinition, admin};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{found, invalid};
use crate::json::{self, check_name};
use crate::login::authorize;
use crate::permissions::Grant;
use crate::totals::{Totals, totals_of};
use crate::{
    Attempt, Deed, Depth, Error, Identity, Management, MessageStats, Result, Role, Scope, UserCommand, UserQuery,
    permissions,
};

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
    pub(crate) fn of(it: &VhostDefinition) -> Self {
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
    /// Returns whether the vhost is new. A creator who is a stored user then gets all permissions in it.
    pub(crate) fn store(&self, core: &mut Core, creator: &Identity, name: &str) -> Result<bool> {
        let is_new = core.catalog().vhost_named(name).is_none();
        let vhost = admin::set_vhost(core, self.checked(core, name)?);
        if let Some(user) = creator.stored_name().filter(|_| is_new) {
            permissions::store(core, vhost, &Grant::everything().checked(user)?)?;
        }
        Ok(is_new)
    }

    /// The vhost as it would be afterwards.
    pub(crate) fn checked(&self, core: &Core, name: &str) -> Result<VhostDefinition> {
        check_name("vhost", name)?;
        let before = core.catalog().vhost_named(name).map(|it| VhostDefinition::clone(&it.definition));
        let default_queue_kind = core.config().default_queue_kind;
        let before = before.unwrap_or(VhostDefinition { default_queue_kind, ..VhostDefinition::default() });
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

/// For a caller with this role.
struct ListVhosts(Role);

impl UserQuery for ListVhosts {
    type Answer = Vec<Arc<VhostDefinition>>;

    fn role(&self) -> Role {
        self.0
    }

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<Self::Answer> {
        Ok(scope.vhosts(broker.core())?.iter().map(|vhost| vhost.definition.clone()).collect())
    }
}

/// The one that is named, or else all that the caller may enter, if the caller has the role.
pub async fn definitions(
    ops: &Management,
    who: &Identity,
    name: Option<&str>,
    role: Role,
) -> Result<Vec<Arc<VhostDefinition>>> {
    ops.query(who, name, ListVhosts(role)).await
}

/// Those that the caller may enter, by name.
pub async fn names(ops: &Management, who: &Identity) -> Result<Vec<String>> {
    Ok(definitions(ops, who, None, Role::Management).await?.iter().map(|vhost| vhost.name.clone()).collect())
}

/// A monitor sees all of them, and their totals.
pub async fn list(ops: &Management, who: &Identity) -> Result<Vec<VhostView>> {
    views(ops, who, None).await
}

pub async fn get(ops: &Management, who: &Identity, name: &str) -> Result<VhostView> {
    authorize(ops, who, Role::Administrator).await?;
    views(ops, who, Some(name)).await?.pop().ok_or_else(|| Error::NoVhost(name.into()))
}

async fn views(ops: &Management, who: &Identity, name: Option<&str>) -> Result<Vec<VhostView>> {
    let all = totals_of(ops, who, name).await?;
    let rates = ops.rates(all.len());
    let views = all.iter().map(|totals| {
        let (metadata, own) = (VhostMetadata::of(&totals.vhost), std::slice::from_ref(totals));
        VhostView {
            name: totals.vhost.name.clone(),
            about: metadata.clone(),
            metadata,
            tracing: false,
            cluster_state: [(ops.settings.node.clone(), "running".into())].into(),
            depth: Totals::depth(own, &rates),
            message_stats: Totals::traffic(own, &rates),
        }
    });
    Ok(views.collect())
}

struct SetVhost {
    change: NewVhost,
    must_exist: bool,
}

impl UserCommand for SetVhost {
    type Outcome = bool;

    fn role(&self) -> Role {
        Role::Administrator
    }

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        if self.must_exist {
            scope.vhost(broker.core())?;
        }
        Ok(self.change.store(broker.core_mut(), &scope.who, scope.vhost_name())?)
    }

    fn deed(&self, is_new: &bool, scope: &Scope) -> Option<Deed> {
        Some(Deed::new(if *is_new { "added a vhost" } else { "changed a vhost" }, scope.vhost_name()))
    }
}

/// A user who creates a vhost gets all permissions in it.
pub async fn set(ops: &Management, who: &Identity, name: &str, change: NewVhost) -> Result<bool> {
    ops.command(who, Some(name), SetVhost { change, must_exist: false }).await
}

pub async fn protect(ops: &Management, who: &Identity, name: &str, is_protected: bool) -> Result<()> {
    let change = NewVhost { protected_from_deletion: Some(is_protected), ..NewVhost::default() };
    ops.command(who, Some(name), SetVhost { change, must_exist: true }).await.map(drop)
}

struct DeleteVhost;

impl UserCommand for DeleteVhost {
    type Outcome = bool;

    fn role(&self) -> Role {
        Role::Administrator
    }

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        let name = scope.vhost_name();
        if broker.core().catalog().vhost_named(name).is_some_and(|vhost| vhost.definition.is_protected_from_deletion) {
            return Err(Error::Protected(name.into()).into());
        }
        Ok(admin::delete_vhost(broker.core_mut(), name)?)
    }

    fn deed(&self, was_there: &bool, scope: &Scope) -> Option<Deed> {
        was_there.then(|| Deed::new("deleted a vhost", scope.vhost_name()))
    }
}

/// With all that is in it. Its connections are closed.
pub async fn delete(ops: &Management, who: &Identity, name: &str) -> Result<()> {
    found(ops.command(who, Some(name), DeleteVhost).await?, "vhost", name)
}
