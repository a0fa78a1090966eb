//! The requests with which a node starts and stops its broker.

use duemq_core::Wait;

use crate::broker::Broker;
use crate::request::{Command, Query};

/// Whether nothing was ever defined in the data folder.
pub struct IsNew;

impl Query for IsNew {
    type Answer = bool;
    const ON_REPLICA: bool = true;

    fn vhost(&self) -> Option<&str> {
        None
    }

    fn answer(self, broker: &Broker) -> bool {
        broker.core().is_new()
    }
}

/// Whether the connections are below their limit.
pub struct TakesClients;

impl Query for TakesClients {
    type Answer = bool;

    fn vhost(&self) -> Option<&str> {
        None
    }

    fn answer(self, broker: &Broker) -> bool {
        !broker.sessions().is_full(broker.core())
    }
}

/// See [`Broker::stop`].
pub struct Stop;

impl Command for Stop {
    type Outcome = ();

    fn vhost(&self) -> Option<&str> {
        None
    }

    fn run(&mut self, broker: &mut Broker) -> Result<(), Wait> {
        broker.stop();
        Ok(())
    }
}

/// See [`Broker::dismiss_clients`].
pub struct DismissClients {
    pub reason: &'static str,
}

impl Command for DismissClients {
    type Outcome = ();

    fn vhost(&self) -> Option<&str> {
        None
    }

    fn run(&mut self, broker: &mut Broker) -> Result<(), Wait> {
        broker.dismiss_clients(self.reason);
        Ok(())
    }
}
