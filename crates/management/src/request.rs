//! Queries and commands on a user's behalf, and how they become those of the broker.

use duemq_broker::{Broker, Command, Query};
use duemq_core::{Caller, Core, Refusal, Vhost, Wait};

use crate::exchanges::wire_name;
use crate::{Deed, Error, Identity, Result, Role};

/// Who asks, and about which vhost.
pub struct Scope {
    /// As they were when the request reached the broker's thread.
    pub who: Identity,
    vhost: Option<String>,
}

impl Scope {
    /// Empty if the request names none.
    pub fn vhost_name(&self) -> &str {
        self.vhost.as_deref().unwrap_or_default()
    }

    /// The vhost that the request names, if the caller may enter it.
    pub fn vhost<'c>(&self, core: &'c Core) -> Result<&'c Vhost> {
        match core.catalog().vhost_named(self.vhost_name()) {
            None => Err(Error::NoVhost(self.vhost_name().into())),
            Some(vhost) if self.who.enters(vhost) => Ok(vhost),
            Some(_) => Err(Error::Forbidden("User not authorised to access virtual host".into())),
        }
    }

    /// The vhost that the request names, or else all that the caller may enter, by name.
    pub fn vhosts<'c>(&self, core: &'c Core) -> Result<Vec<&'c Vhost>> {
        match self.vhost {
            Some(_) => Ok(vec![self.vhost(core)?]),
            None => Ok(core.catalog().vhosts_by_name().filter(|vhost| self.who.enters(vhost)).collect()),
        }
    }

    /// Like [`Self::vhosts`], where a monitor need not be able to enter them.
    pub(crate) fn monitored_vhosts<'c>(&self, core: &'c Core) -> Result<Vec<&'c Vhost>> {
        match self.who.has(Role::Monitoring) {
            true => Self { who: Identity::Operator, vhost: self.vhost.clone() }.vhosts(core),
            false => self.vhosts(core),
        }
    }

    /// For operations that configure, write and read permissions govern.
    pub(crate) fn caller(&self, core: &Core) -> Result<Caller> {
        Ok(self.who.caller_in(self.vhost(core)?.definition.id))
    }

    pub(crate) fn queue<'c>(&self, core: &'c Core, name: &str) -> Result<&'c duemq_core::Queue> {
        let id = self.vhost(core)?.queues.get(name.as_bytes()).ok_or_else(|| Error::missing("queue", name))?;
        Ok(&core.catalog().queues()[id])
    }

    /// The caller, once the queue is known to exist. A missing queue is reported before a missing permission.
    pub(crate) fn caller_at(&self, core: &Core, queue: &str) -> Result<Caller> {
        Ok(self.who.caller_in(self.queue(core, queue)?.definition.vhost))
    }

    pub(crate) fn exchange<'c>(&self, core: &'c Core, name: &str) -> Result<&'c duemq_core::Exchange> {
        let id = self.vhost(core)?.exchanges.get(wire_name(name)).ok_or_else(|| Error::missing("exchange", name))?;
        Ok(&core.catalog().exchanges()[id])
    }
}

/// A look at the broker, for a caller who has the role.
pub trait UserQuery: Send + 'static {
    type Answer: Send + 'static;
    /// Whether a node answers it without leading its cluster.
    const ON_REPLICA: bool = false;

    fn role(&self) -> Role {
        Role::Management
    }

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<Self::Answer>;
}

/// A change, for a caller who has the role when it first runs. After [`Halt::Wait`] it runs again, so it keeps its
/// progress in itself.
pub trait UserCommand: Send + 'static {
    type Outcome: Send + 'static;

    fn role(&self) -> Role {
        Role::Management
    }

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<Self::Outcome>;

    /// What the log is to say once it has succeeded. `None` if it has changed nothing.
    fn deed(&self, _outcome: &Self::Outcome, _scope: &Scope) -> Option<Deed> {
        None
    }
}

pub type Attempt<T> = std::result::Result<T, Halt>;

/// Why one run of a command gave no outcome.
pub enum Halt {
    Failed(Error),
    Wait(Wait),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Failed(refusal.into())
    }
}

impl From<Wait> for Halt {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}

impl From<duemq_core::Error> for Halt {
    fn from(error: duemq_core::Error) -> Self {
        match error {
            duemq_core::Error::Refused(refusal) => refusal.into(),
            duemq_core::Error::Wait(wait) => wait.into(),
        }
    }
}

/// Sets a failure apart from a wait, which `?` can then pass on.
pub(crate) fn finished<T>(attempt: Attempt<T>) -> std::result::Result<Result<T>, Wait> {
    match attempt {
        Ok(outcome) => Ok(Ok(outcome)),
        Err(Halt::Failed(error)) => Ok(Err(error)),
        Err(Halt::Wait(wait)) => Err(wait),
    }
}

/// An operation with its scope. It looks the user up again on the broker's thread.
pub(crate) struct Request<T> {
    scope: Scope,
    /// A command that has begun goes on to its end, since it may itself have changed its caller's password or tags.
    has_begun: bool,
    operation: T,
}

impl<T> Request<T> {
    pub fn new(who: &Identity, vhost: Option<&str>, operation: T) -> Self {
        Self { scope: Scope { who: who.clone(), vhost: vhost.map(String::from) }, has_begun: false, operation }
    }

    fn authorize(&mut self, broker: &Broker, role: Role) -> Result<()> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.scope.who = self.scope.who.current(broker.core(), role)?;
        }
        Ok(())
    }
}

impl<Q: UserQuery> Query for Request<Q> {
    type Answer = Result<Q::Answer>;
    const ON_REPLICA: bool = Q::ON_REPLICA;

    fn vhost(&self) -> Option<&str> {
        self.scope.vhost.as_deref()
    }

    fn answer(mut self, broker: &Broker) -> Self::Answer {
        self.authorize(broker, self.operation.role())?;
        self.operation.answer(broker, &self.scope)
    }
}

impl<C: UserCommand> Command for Request<C> {
    type Outcome = Result<C::Outcome>;

    fn vhost(&self) -> Option<&str> {
        self.scope.vhost.as_deref()
    }

    fn run(&mut self, broker: &mut Broker) -> std::result::Result<Self::Outcome, Wait> {
        let outcome = match self.authorize(broker, self.operation.role()) {
            Ok(()) => finished(self.operation.run(broker, &self.scope))?,
            Err(error) => Err(error),
        };
        // Here and not where the answer arrives, since the client may have left by then.
        if let Some(deed) = outcome.as_ref().ok().and_then(|outcome| self.operation.deed(outcome, &self.scope)) {
            deed.log(&self.scope.who, self.scope.vhost.as_deref());
        }
        Ok(outcome)
    }
}
