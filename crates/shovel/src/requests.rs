//! What shovels ask of their own broker, beside what they do over AMQP.

use std::collections::BTreeMap;
use std::sync::Arc;

use duemq_broker::{Broker, Command, Query};
use duemq_core::{Catalog, Config, Parameter, Wait, admin};

use crate::COMPONENT;

/// A shovel's vhost and name.
pub(crate) type Key = (String, String);

/// What the user who set a shovel may do now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Creator {
    /// Or the operator.
    Administrator,
    Policymaker,
    /// Deleted, or without the tag.
    Barred,
}

impl Creator {
    fn of(parameter: &Parameter, catalog: &Catalog) -> Self {
        match parameter.user.as_ref().map(|name| catalog.users().get(name)) {
            None => Self::Administrator,
            Some(Some(user)) if user.is_administrator() => Self::Administrator,
            Some(Some(user)) if user.has_tag("policymaker") => Self::Policymaker,
            Some(_) => Self::Barred,
        }
    }
}

/// A shovel starts afresh when any of this changes.
pub(crate) struct Wanted {
    pub parameter: Arc<Parameter>,
    pub creator: Creator,
}

pub(crate) struct ListShovels;

impl Query for ListShovels {
    type Answer = BTreeMap<Key, Wanted>;

    fn vhost(&self) -> Option<&str> {
        None
    }

    fn answer(self, broker: &Broker) -> Self::Answer {
        let (catalog, mut all) = (broker.core().catalog(), BTreeMap::new());
        for vhost in catalog.vhosts().values() {
            for parameter in vhost.parameters.values().filter(|parameter| parameter.component == COMPONENT) {
                let key = (vhost.definition.name.clone(), parameter.name.clone());
                all.insert(key, Wanted { parameter: parameter.clone(), creator: Creator::of(parameter, catalog) });
            }
        }
        all
    }
}

/// A shovel's creator, and the broker's settings.
pub(crate) struct ReadTerms(pub Arc<Parameter>);

impl Query for ReadTerms {
    type Answer = (Creator, Config);

    fn vhost(&self) -> Option<&str> {
        None
    }

    fn answer(self, broker: &Broker) -> Self::Answer {
        (Creator::of(&self.0, broker.core().catalog()), broker.core().config().clone())
    }
}

/// It does nothing if the shovel was defined anew meanwhile.
pub(crate) struct DeleteShovel {
    pub vhost: String,
    pub parameter: Arc<Parameter>,
}

impl Command for DeleteShovel {
    type Outcome = ();

    fn vhost(&self) -> Option<&str> {
        Some(&self.vhost)
    }

    fn run(&mut self, broker: &mut Broker) -> Result<(), Wait> {
        let (own, vhost) = (&self.parameter, broker.core().catalog().vhost_named(&self.vhost));
        if vhost.is_some_and(|vhost| vhost.parameters.values().any(|current| Arc::ptr_eq(current, own))) {
            admin::clear_parameter(broker.core_mut(), own.vhost, &own.component, &own.name);
        }
        Ok(())
    }
}
