//! Carries a request and its caller to the broker's thread.

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

use duemq_auth::Logins;
use duemq_engine::Handle;

use crate::rates::{Rates, Sampler};
use crate::request::Request;
use crate::{Component, Identity, Result, Sampling, Settings, UserCommand, UserQuery, rates};

/// It holds what the operations share, and has none of them itself.
#[derive(Clone)]
pub struct Management {
    pub(crate) handle: Handle,
    pub(crate) logins: Arc<Logins>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) sampler: Arc<Sampler>,
    pub(crate) started: Instant,
    /// The samples that the request at hand wants.
    pub(crate) sampling: Sampling,
}

impl Management {
    /// Also starts the task that samples rates, which ends with the broker.
    pub fn start(handle: Handle, logins: Arc<Logins>, settings: Settings) -> Self {
        let (settings, sampler) = (Arc::new(settings), Arc::default());
        let management =
            Self { handle, logins, settings, sampler, sampling: Sampling::default(), started: Instant::now() };
        tokio::spawn(rates::keep_sampling(management.clone()));
        management
    }

    pub fn with_sampling(self, sampling: Sampling) -> Self {
        Self { sampling, ..self }
    }

    /// For an answer about so many objects.
    pub(crate) fn rates(&self, objects: usize) -> Rates {
        rates::latest(self, objects)
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// One of the components in the settings, as its own type.
    pub fn component<T: Component>(&self, name: &str) -> Option<&T> {
        (&**self.settings.components.get(name)? as &dyn Any).downcast_ref()
    }

    pub async fn query<Q: UserQuery>(&self, who: &Identity, vhost: Option<&str>, query: Q) -> Result<Q::Answer> {
        self.handle.query(Request::new(who, vhost, query)).await?
    }

    /// Returns once the changes are durable.
    pub async fn command<C: UserCommand>(&self, who: &Identity, vhost: Option<&str>, command: C) -> Result<C::Outcome> {
        self.handle.command(Request::new(who, vhost, command)).await?
    }

    /// For a command that only looks, but has to bring something up to date or to wait for a read.
    pub(crate) async fn command_unsynced<C: UserCommand>(
        &self,
        who: &Identity,
        vhost: &str,
        command: C,
    ) -> Result<C::Outcome> {
        self.handle.command_unsynced(Request::new(who, Some(vhost), command)).await?
    }
}
