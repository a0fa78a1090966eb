//! Who may do what to which queue or exchange.

use std::cell::Cell;
use std::sync::Arc;

use super::Broker;
use crate::definition::{DEFAULT_EXCHANGE, ExchangeDefinition, ExchangeKind, TopicPermission, UNDELIVERABLE_QUEUE};
use crate::ids::{ConnectionId, ExchangeId, QueueId, VhostId};
use crate::pattern::Pattern;
use crate::refusal::{Result, refusal, refuse, shown};
use crate::state::Vhost;

/// On whose behalf an operation runs, and in which vhost. It is made for one request, or one read from a
/// connection, because it remembers what it was allowed.
#[derive(Clone, Debug)]
pub struct Caller {
    pub vhost: VhostId,
    /// `None` is the operator on the broker's host, who may do anything.
    pub user: Option<Arc<str>>,
    pub(crate) connection: Option<ConnectionId>,
    pub(super) writable: Cell<Option<ExchangeId>>,
}

impl Caller {
    pub fn new(vhost: VhostId, user: Option<Arc<str>>) -> Self {
        Self { vhost, user, connection: None, writable: Cell::new(None) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Configure,
    Write,
    Read,
}

impl Access {
    fn name(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        }
    }
}

impl TopicPermission {
    pub(super) fn pattern(&self, access: Access) -> &Pattern {
        if access == Access::Write { &self.write } else { &self.read }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Resource<'a> {
    Queue(&'a [u8]),
    Exchange(&'a [u8]),
}

impl<'a> Resource<'a> {
    fn kind_and_name(self) -> (&'static str, &'a [u8]) {
        match self {
            Self::Queue(name) => ("queue", name),
            Self::Exchange(b"") => ("exchange", DEFAULT_EXCHANGE.as_bytes()),
            Self::Exchange(name) => ("exchange", name),
        }
    }

    /// The name of something new.
    pub(super) fn checked_name(self) -> Result<&'a str> {
        let (Self::Queue(name) | Self::Exchange(name)) = self;
        let text = str::from_utf8(name).ok().filter(|text| text.len() <= 255);
        let kind = self.kind_and_name().0;
        text.ok_or_else(|| {
            refusal!(PreconditionFailed, "a {kind} name must be UTF-8 of up to 255 bytes, unlike '{}'", shown(name))
        })
    }

    /// For example "queue 'orders' in vhost '/'".
    pub fn describe(self, vhost: &str) -> String {
        let (kind, name) = self.kind_and_name();
        format!("{kind} '{}' in vhost '{}'", shown(name), shown(vhost.as_bytes()))
    }
}

impl Broker {
    #[inline]
    pub fn vhost_of(&self, caller: &Caller) -> Result<&Vhost> {
        self.state.vhosts.get(&caller.vhost).ok_or_else(|| refusal!(NotFound, "the vhost was deleted"))
    }

    pub(crate) fn describe(&self, caller: &Caller, resource: Resource) -> String {
        resource.describe(self.vhost_of(caller).map_or("", |vhost| &vhost.definition.name))
    }

    /// The undeliverable queue mixes every queue's bodies, so it also takes an administrator.
    pub fn allows(&self, caller: &Caller, access: Access, resource: Resource) -> bool {
        let Some(user) = caller.user.as_deref() else { return true };
        let Some(permission) = self.vhost_of(caller).ok().and_then(|vhost| vhost.permissions.get(user)) else {
            return false;
        };
        let pattern = match access {
            Access::Configure => &permission.configure,
            Access::Write => &permission.write,
            Access::Read => &permission.read,
        };
        let restricted = matches!(resource, Resource::Queue(name) if name == UNDELIVERABLE_QUEUE.as_bytes());
        pattern.allows(&String::from_utf8_lossy(resource.kind_and_name().1))
            && (!restricted || self.is_administrator(caller))
    }

    pub(super) fn is_administrator(&self, caller: &Caller) -> bool {
        caller.user.as_deref().is_none_or(|user| self.state.users.get(user).is_some_and(|it| it.is_administrator()))
    }

    pub fn authorize(&self, caller: &Caller, access: Access, resource: Resource) -> Result<()> {
        if self.allows(caller, access, resource) {
            return Ok(());
        }
        let (what, user) =
            (self.describe(caller, resource), shown(caller.user.as_deref().unwrap_or_default().as_bytes()));
        refuse!(AccessRefused, "{} access to {what} refused for user '{user}'", access.name())
    }

    #[inline]
    pub(super) fn topic_permission(&self, caller: &Caller, exchange: &ExchangeDefinition) -> Option<&TopicPermission> {
        let user = caller.user.as_deref().filter(|_| exchange.kind == ExchangeKind::Topic)?;
        Some(self.state.vhosts.get(&caller.vhost)?.topic_permissions.get(user)?.get(&exchange.name)?)
    }

    /// Checks a routing key against the user's topic permission for this exchange, if there is one.
    #[inline]
    pub(super) fn authorize_topic(
        &self,
        caller: &Caller,
        access: Access,
        exchange: &ExchangeDefinition,
        key: &[u8],
    ) -> Result<()> {
        let Some(permission) = self.topic_permission(caller, exchange) else { return Ok(()) };
        let (user, vhost) = (&permission.user, self.vhost_of(caller)?);
        if permission.pattern(access).allows_expanded(&String::from_utf8_lossy(key), user, &vhost.definition.name) {
            return Ok(());
        }
        let what = self.describe(caller, Resource::Exchange(exchange.name.as_bytes()));
        refuse!(
            AccessRefused,
            "{} access to topic '{}' in {what} refused for user '{}'",
            access.name(),
            shown(key),
            shown(user.as_bytes())
        )
    }

    #[inline]
    pub fn find_exchange(&self, caller: &Caller, name: &[u8]) -> Result<ExchangeId> {
        let found = self.vhost_of(caller)?.exchanges.get(name).copied();
        found.ok_or_else(|| refusal!(NotFound, "no {}", self.describe(caller, Resource::Exchange(name))))
    }

    /// Finds a queue that no other connection owns.
    pub fn find_queue(&self, caller: &Caller, name: &[u8]) -> Result<QueueId> {
        let Some(&id) = self.vhost_of(caller)?.queues.get(name) else {
            refuse!(NotFound, "no {}", self.describe(caller, Resource::Queue(name)));
        };
        match self.state.queues[&id].owner {
            Some(owner) if Some(owner) != caller.connection && caller.user.is_some() => Err(self.locked(caller, name)),
            _ => Ok(id),
        }
    }

    pub(super) fn locked(&self, caller: &Caller, queue: &[u8]) -> crate::Refusal {
        refusal!(
            ResourceLocked,
            "cannot obtain exclusive access to locked {}. Another connection owns it, or it was declared with another exclusive flag",
            self.describe(caller, Resource::Queue(queue))
        )
    }

    /// Finds a queue that the caller may read.
    pub fn readable_queue(&self, caller: &Caller, name: &[u8]) -> Result<QueueId> {
        self.authorize(caller, Access::Read, Resource::Queue(name))?;
        self.find_queue(caller, name)
    }
}
