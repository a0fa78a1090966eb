//! An exchange: its bindings and what it holds.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Held;
use crate::definition::{Binding, ExchangeDefinition};
use crate::ids::Name;
use crate::routing::Router;
use crate::settings::Policies;
use crate::time::Moment;

/// Counted since the start of the process.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExchangeTraffic {
    pub publish_in: u64,
    pub publish_out: u64,
    /// Publishes with an `x-delay` that no delayed exchange saw.
    pub ignored_delays: u64,
}

pub struct Exchange {
    pub definition: Arc<ExchangeDefinition>,
    pub policies: Policies,
    pub alternate: Option<Name>,
    /// Shared with checkpoints and listings, and copied if it changes while they hold it.
    pub bindings: Arc<BTreeSet<Arc<Binding>>>,
    /// The bindings that lead here.
    pub inbound: BTreeSet<Arc<Binding>>,
    pub traffic: ExchangeTraffic,
    pub(crate) router: Router,
    pub(crate) held: Option<Box<Held>>,
    /// An auto-delete exchange goes only after it had a binding.
    pub(crate) was_bound: bool,
    /// The number of the last routing walk that came by.
    pub(crate) last_walk: u64,
    /// Its entry in the agenda: a moment, and the serial number of the timer that is due then.
    pub(crate) wake: (Moment, u64),
}

impl Exchange {
    pub(crate) fn new(definition: Arc<ExchangeDefinition>, policies: Policies) -> Self {
        let mut exchange = Self {
            router: Router::new(definition.kind),
            definition,
            policies,
            alternate: None,
            bindings: Arc::default(),
            inbound: BTreeSet::new(),
            traffic: ExchangeTraffic::default(),
            held: None,
            was_bound: false,
            last_walk: 0,
            wake: (Moment::NEVER, 0),
        };
        exchange.reconfigure();
        exchange
    }

    pub(crate) fn reconfigure(&mut self) {
        const KEY: &str = "alternate-exchange";
        let value = self.policies.resolve(KEY, self.definition.arguments.as_table().get(KEY));
        self.alternate = value.and_then(|(name, _)| name.as_text()).map(Name::from);
    }

    pub fn messages_delayed(&self) -> u64 {
        self.held.as_ref().map_or(0, |held| held.count())
    }

    #[inline]
    pub(crate) fn held(&mut self) -> &mut Held {
        self.held.get_or_insert_default()
    }
}
