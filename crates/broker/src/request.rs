//! Requests from outside the broker's thread. Timers and clients wait while one runs, so it should take well under
//! a millisecond: copy what is needed, and go on elsewhere.

use duemq_core::Wait;

use crate::broker::Broker;

/// A question that changes nothing and needs no cold data.
pub trait Query: Send + 'static {
    type Answer: Send + 'static;

    /// Whether a node that follows another may answer it from its own copy, which may lag.
    const ON_REPLICA: bool = false;

    /// `None` if it is about the whole broker.
    fn vhost(&self) -> Option<&str>;

    fn answer(self, broker: &Broker) -> Self::Answer;
}

pub trait Command: Send + 'static {
    type Outcome: Send + 'static;

    /// `None` if it is about the whole broker.
    fn vhost(&self) -> Option<&str>;

    /// What one call changes is in one batch, so a crash keeps all of it or none. After a [`Wait`] it is called again.
    fn run(&mut self, broker: &mut Broker) -> Result<Self::Outcome, Wait>;
}
