//! Who may do what to which queue or exchange.

use std::cell::Cell;
use std::sync::Arc;

use duemq_pattern::Pattern;
use duemq_state::{
    Catalog, DEFAULT_EXCHANGE, ExchangeDefinition, ExchangeId, ExchangeKind, Permission, TopicPermission,
    UNDELIVERABLE_QUEUE, Vhost, VhostId,
};
use duemq_token::{Scopes, Token};

use crate::clients::ConnectionId;
use crate::error::{Result, refusal, refuse, shown};
use crate::principal::Principal;

/// On whose behalf an operation runs, and in which vhost. It is made for one request, or one read from a
/// connection, because it remembers what it was allowed.
#[derive(Clone, Debug)]
pub struct Caller {
    pub vhost: VhostId,
    /// `None` is the operator on the broker's host, who may do anything.
    pub user: Option<Arc<str>>,
    /// If there is one, it says what the user may do, and the catalog does not.
    pub(crate) token: Option<Arc<Token>>,
    pub(crate) connection: Option<ConnectionId>,
    writable: Cell<Option<ExchangeId>>,
}

impl Caller {
    /// Stands for whoever came through the broker's own socket.
    pub const OPERATOR: &str = "(local operator)";

    pub fn new(vhost: VhostId, user: Option<Arc<str>>) -> Self {
        Self { vhost, user, token: None, connection: None, writable: Cell::new(None) }
    }

    pub fn of(vhost: VhostId, who: &Principal) -> Self {
        Self { token: who.token().cloned(), ..Self::new(vhost, who.name().cloned()) }
    }

    /// Who a history says has done something.
    #[inline]
    pub fn name(&self) -> &str {
        self.user.as_deref().unwrap_or(Self::OPERATOR)
    }

    pub(crate) fn of_connection(vhost: VhostId, who: &Principal, connection: ConnectionId) -> Self {
        Self { connection: Some(connection), ..Self::of(vhost, who) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Configure,
    Write,
    Read,
}

impl Right {
    fn name(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        }
    }

    fn pattern(self, permission: &Permission) -> &Pattern {
        match self {
            Self::Configure => &permission.configure,
            Self::Write => &permission.write,
            Self::Read => &permission.read,
        }
    }

    fn scopes(self, token: &Token) -> &Scopes {
        match self {
            Self::Configure => &token.configure,
            Self::Write => &token.write,
            Self::Read => &token.read,
        }
    }

    fn topic_pattern(self, permission: &TopicPermission) -> &Pattern {
        if self == Self::Write { &permission.write } else { &permission.read }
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
    pub(crate) fn checked_name(self) -> Result<&'a str> {
        let (Self::Queue(name) | Self::Exchange(name)) = self;
        let (text, kind) = (str::from_utf8(name).ok().filter(|text| text.len() <= 255), self.kind_and_name().0);
        text.ok_or_else(|| {
            refusal!(Invalid, "a {kind} name must be UTF-8 of up to 255 bytes, unlike '{}'", shown(name))
        })
    }

    /// For example "queue 'orders' in vhost '/'".
    pub fn describe(self, vhost: &str) -> String {
        let (kind, name) = self.kind_and_name();
        format!("{kind} '{}' in vhost '{}'", shown(name), shown(vhost.as_bytes()))
    }

    /// The undeliverable queue mixes every queue's bodies, so it also takes an administrator.
    fn is_granted(self, allows: impl FnOnce(&str) -> bool, is_administrator: impl FnOnce() -> bool) -> bool {
        let is_restricted = matches!(self, Self::Queue(name) if name == UNDELIVERABLE_QUEUE.as_bytes());
        allows(&String::from_utf8_lossy(self.kind_and_name().1)) && (!is_restricted || is_administrator())
    }

    fn is_in_scope(self, right: Right, token: &Token, vhost: &str) -> bool {
        self.is_granted(|name| right.scopes(token).allow(vhost, name), || token.has_tag("administrator"))
    }
}

/// Which of an exchange's held messages a caller may see, by their routing keys. It works on any thread.
pub(crate) enum Visible {
    All,
    Nothing,
    /// On the default exchange it goes by the queue that each message is for.
    Queues {
        permission: Arc<Permission>,
        is_administrator: bool,
    },
    Topics {
        permission: Arc<TopicPermission>,
        vhost: String,
    },
    /// Like `Queues` and `Topics`, by a token's scopes.
    ScopedQueues {
        token: Arc<Token>,
        vhost: String,
    },
    ScopedTopics {
        token: Arc<Token>,
        vhost: String,
        exchange: String,
    },
}

impl Visible {
    pub fn includes(&self, key: &[u8]) -> bool {
        match self {
            Self::All => true,
            Self::Nothing => false,
            Self::Queues { permission, is_administrator } => {
                Resource::Queue(key).is_granted(|name| permission.read.allows(name), || *is_administrator)
            }
            Self::Topics { permission, vhost } => allows_topic(permission, Right::Read, vhost, key),
            Self::ScopedQueues { token, vhost } => Resource::Queue(key).is_in_scope(Right::Read, token, vhost),
            Self::ScopedTopics { token, vhost, exchange } => {
                token.read.allow_topic(vhost, exchange, &String::from_utf8_lossy(key))
            }
        }
    }

    pub fn is_everything(&self) -> bool {
        match self {
            Self::All => true,
            Self::Nothing => false,
            Self::Queues { permission, .. } => permission.read.allows_all(),
            Self::Topics { permission, .. } => permission.read.allows_all(),
            Self::ScopedQueues { token, vhost } => token.read.allow_all(vhost),
            Self::ScopedTopics { token, vhost, exchange } => token.read.allow_all_topics(vhost, exchange),
        }
    }
}

fn allows_topic(permission: &TopicPermission, right: Right, vhost: &str, key: &[u8]) -> bool {
    right.topic_pattern(permission).allows_expanded(&String::from_utf8_lossy(key), &permission.user, vhost)
}

/// What a user may do in a vhost at one moment, to tell beforehand what would be refused. It works on any thread.
#[derive(Clone, Default)]
pub enum Rights {
    #[default]
    None,
    Granted {
        permission: Arc<Permission>,
        is_administrator: bool,
    },
    Scoped {
        token: Arc<Token>,
        vhost: String,
    },
}

impl Rights {
    pub fn allow(&self, right: Right, resource: Resource) -> bool {
        match self {
            Self::None => false,
            Self::Granted { permission, is_administrator } => {
                resource.is_granted(|name| right.pattern(permission).allows(name), || *is_administrator)
            }
            Self::Scoped { token, vhost } => resource.is_in_scope(right, token, vhost),
        }
    }

    pub fn allow_all(&self, right: Right) -> bool {
        match self {
            Self::None => false,
            Self::Granted { permission, .. } => right.pattern(permission).allows_all(),
            Self::Scoped { token, vhost } => right.scopes(token).allow_all(vhost),
        }
    }

    /// False only where that is plain to see: for the two usual patterns that allow nothing.
    pub fn allow_some(&self, right: Right) -> bool {
        match self {
            Self::None => false,
            Self::Granted { permission, .. } => !matches!(right.pattern(permission).as_str(), "" | "^$"),
            Self::Scoped { .. } => true,
        }
    }
}

/// The catalog as one caller may use it.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    catalog: &'a Catalog,
    caller: &'a Caller,
}

impl<'a> Access<'a> {
    #[inline]
    pub(crate) fn new(catalog: &'a Catalog, caller: &'a Caller) -> Self {
        Self { catalog, caller }
    }

    #[inline]
    pub fn vhost(self) -> Result<&'a Vhost> {
        self.catalog.vhosts().get(&self.caller.vhost).ok_or_else(|| refusal!(NotFound, "the vhost was deleted"))
    }

    pub(crate) fn describe(self, resource: Resource) -> String {
        resource.describe(self.vhost_name())
    }

    fn vhost_name(self) -> &'a str {
        self.vhost().map_or("", |vhost| &vhost.definition.name)
    }

    fn has_tag(self, tag: &str) -> bool {
        if let Some(token) = &self.caller.token {
            return token.has_tag(tag);
        }
        self.caller.user.as_deref().is_none_or(|user| self.catalog.users().get(user).is_some_and(|it| it.has_tag(tag)))
    }

    pub fn is_administrator(self) -> bool {
        self.has_tag("administrator")
    }

    fn permission(self, user: &str) -> Option<&'a Arc<Permission>> {
        self.vhost().ok()?.permissions.get(user)
    }

    pub fn rights(self) -> Rights {
        let permission = self.caller.user.as_deref().and_then(|user| self.permission(user)).cloned();
        match (self.caller.token.clone(), permission) {
            (Some(token), _) => Rights::Scoped { token, vhost: self.vhost_name().into() },
            (None, Some(permission)) => Rights::Granted { permission, is_administrator: self.is_administrator() },
            (None, None) => Rights::None,
        }
    }

    pub fn allows(self, right: Right, resource: Resource) -> bool {
        if let Some(token) = &self.caller.token {
            return self.vhost().is_ok_and(|vhost| resource.is_in_scope(right, token, &vhost.definition.name));
        }
        self.caller.user.as_deref().is_none_or(|user| {
            let allows = |name: &str| self.permission(user).is_some_and(|it| right.pattern(it).allows(name));
            resource.is_granted(allows, || self.is_administrator())
        })
    }

    pub fn authorize(self, right: Right, resource: Resource) -> Result<()> {
        if self.allows(right, resource) {
            return Ok(());
        }
        let (what, user) = (self.describe(resource), shown(self.caller.user.as_deref().unwrap_or_default().as_bytes()));
        refuse!(Forbidden, "{} access to {what} refused for user '{user}'", right.name())
    }

    #[inline]
    fn topic_permission(self, exchange: &ExchangeDefinition) -> Option<&'a Arc<TopicPermission>> {
        let is_limited = exchange.kind == ExchangeKind::Topic && self.caller.token.is_none();
        let user = self.caller.user.as_deref().filter(|_| is_limited)?;
        self.vhost().ok()?.topic_permissions.get(user)?.get(&exchange.name)
    }

    /// The token, if its scopes limit the routing keys of this exchange. RabbitMQ checks none on a delayed exchange,
    /// so there it takes a scope that names some.
    fn topic_token(self, right: Right, exchange: &ExchangeDefinition) -> Option<&'a Arc<Token>> {
        let token = self.caller.token.as_ref().filter(|_| exchange.kind == ExchangeKind::Topic)?;
        (!exchange.delayed || right.scopes(token).name_topics(self.vhost_name(), &exchange.name)).then_some(token)
    }

    /// Whether no topic permission bars any routing key of this exchange.
    pub(crate) fn has_all_topics(self, right: Right, exchange: &ExchangeDefinition) -> bool {
        match self.topic_token(right, exchange) {
            Some(token) => right.scopes(token).allow_all_topics(self.vhost_name(), &exchange.name),
            None => self.topic_permission(exchange).is_none_or(|it| right.topic_pattern(it).allows_all()),
        }
    }

    /// Checks a routing key against the user's topic permission for this exchange, if there is one.
    #[inline]
    pub(crate) fn authorize_topic(self, right: Right, exchange: &ExchangeDefinition, key: &[u8]) -> Result<()> {
        if exchange.kind != ExchangeKind::Topic {
            return Ok(());
        }
        let is_allowed = match self.topic_token(right, exchange) {
            Some(it) => right.scopes(it).allow_topic(self.vhost_name(), &exchange.name, &String::from_utf8_lossy(key)),
            None => self.topic_permission(exchange).is_none_or(|it| allows_topic(it, right, self.vhost_name(), key)),
        };
        let Some(user) = self.caller.user.as_deref().filter(|_| !is_allowed) else { return Ok(()) };
        let (what, user) = (self.describe(Resource::Exchange(exchange.name.as_bytes())), shown(user.as_bytes()));
        refuse!(Forbidden, "{} access to topic '{}' in {what} refused for user '{user}'", right.name(), shown(key))
    }

    pub fn check_user_id(self, claimed: &[u8]) -> Result<()> {
        match self.caller.user.as_deref().filter(|user| user.as_bytes() != claimed && !self.has_tag("impersonator")) {
            Some(user) => {
                let (claimed, user) = (shown(claimed), shown(user.as_bytes()));
                refuse!(Invalid, "user_id property set to '{claimed}' but authenticated user was '{user}'")
            }
            None => Ok(()),
        }
    }

    #[inline]
    pub fn find_exchange(self, name: &[u8]) -> Result<ExchangeId> {
        let found = self.vhost()?.exchanges.get(name).copied();
        found.ok_or_else(|| refusal!(NotFound, "no {}", self.describe(Resource::Exchange(name))))
    }

    /// An exchange that is known to exist.
    #[inline]
    pub(crate) fn exchange(self, id: ExchangeId) -> &'a ExchangeDefinition {
        &self.catalog.exchanges()[&id].definition
    }

    /// Finds an exchange that the caller may publish to.
    #[inline]
    pub(crate) fn writable_exchange(self, name: &[u8]) -> Result<ExchangeId> {
        let found = self.find_exchange(name);
        if found.as_ref().ok().is_none_or(|id| self.caller.writable.get() != Some(*id)) {
            self.authorize(Right::Write, Resource::Exchange(name))?;
        }
        found.inspect(|id| self.caller.writable.set(Some(*id)))
    }

    /// Finds an exchange whose held messages the caller may look at, and says at which.
    pub(crate) fn readable_exchange(self, name: &[u8]) -> Result<(ExchangeId, Visible)> {
        if !name.is_empty() {
            self.authorize(Right::Read, Resource::Exchange(name))?;
        }
        let (id, vhost) = (self.find_exchange(name)?, &self.vhost()?.definition.name);
        if let Some(token) = self.caller.token.clone().filter(|_| name.is_empty()) {
            return Ok((id, Visible::ScopedQueues { token, vhost: vhost.clone() }));
        }
        if let Some(token) = self.topic_token(Right::Read, self.exchange(id)).cloned() {
            let exchange = self.exchange(id).name.clone();
            return Ok((id, Visible::ScopedTopics { token, vhost: vhost.clone(), exchange }));
        }
        let visible = match (self.caller.user.as_deref(), self.topic_permission(self.exchange(id)).cloned()) {
            (Some(user), _) if name.is_empty() => {
                self.permission(user).cloned().map_or(Visible::Nothing, |permission| Visible::Queues {
                    permission,
                    is_administrator: self.is_administrator(),
                })
            }
            (_, Some(permission)) => Visible::Topics { permission, vhost: vhost.clone() },
            _ => Visible::All,
        };
        Ok((id, visible))
    }

    /// Whether the caller may see everything that the exchange holds, or would hold.
    pub fn sees_all_schedules(self, exchange: &[u8]) -> bool {
        match self.readable_exchange(exchange) {
            Ok((_, visible)) => visible.is_everything(),
            Err(_) => self.allows(Right::Read, Resource::Exchange(exchange)),
        }
    }
}
