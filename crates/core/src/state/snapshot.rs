//! The state in a checkpoint, and the way back from a data folder.

use std::collections::BTreeSet;
use std::sync::Arc;

use duemq_store::{Freeze, LogWriter, Recovery, Store, StoreError, StoredLanes};
use serde::{Deserialize, Serialize};

use super::apply::Charge;
use super::backlog::BacklogImage;
use super::held::HeldImage;
use super::{Backlog, Held, State};
use crate::definition::{Binding, Definition, ExchangeDefinition, QueueDefinition};
use crate::record::Record;
use crate::time::StoredClock;

/// Taking one shares or copies little, so that it is quick. It is encoded on the checkpoint's thread.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    last_id: u64,
    clock: StoredClock,
    secret: Option<[u8; 16]>,
    /// All but exchanges, queues and bindings, each after what it refers to.
    definitions: Vec<Definition>,
    exchanges: Vec<ExchangeImage>,
    queues: Vec<(Arc<QueueDefinition>, Option<BacklogImage>)>,
}

#[derive(Serialize, Deserialize)]
struct ExchangeImage {
    definition: Arc<ExchangeDefinition>,
    bindings: Arc<BTreeSet<Arc<Binding>>>,
    was_bound: bool,
    held: Option<HeldImage>,
}

impl State {
    /// All but exchanges, queues and bindings, each after what it refers to.
    pub(crate) fn definitions(&self) -> Vec<Definition> {
        let mut definitions: Vec<_> = self.users.values().cloned().map(Definition::User).collect();
        definitions.extend(self.global_parameters.values().cloned().map(Definition::Parameter));
        for vhost in self.vhosts.values() {
            definitions.push(Definition::Vhost(vhost.definition.clone()));
            let id = vhost.definition.id;
            definitions.extend(vhost.definition.is_protected_from_deletion.then_some(Definition::Protection(id)));
            definitions.extend(vhost.policies.values().cloned().map(Definition::Policy));
            definitions.extend(vhost.permissions.values().cloned().map(Definition::Permission));
            let topic_permissions = vhost.topic_permissions.values().flat_map(|by_exchange| by_exchange.values());
            definitions.extend(topic_permissions.cloned().map(Definition::TopicPermission));
            definitions.extend(vhost.parameters.values().cloned().map(Definition::Parameter));
        }
        definitions
    }

    pub(crate) fn freeze(&mut self, freeze: &mut Freeze, clock: StoredClock) -> Snapshot {
        let definitions = self.definitions();
        let exchanges = self.exchanges.values_mut().map(|exchange| ExchangeImage {
            definition: exchange.definition.clone(),
            bindings: exchange.bindings.clone(),
            was_bound: exchange.was_bound,
            held: exchange.held.as_mut().map(|held| held.freeze(freeze)),
        });
        let exchanges = exchanges.collect();
        let queues = self.queues.values_mut().map(|queue| (queue.definition.clone(), queue.backlog.freeze(freeze)));
        Snapshot { last_id: self.last_id, clock, secret: self.secret, definitions, exchanges, queues: queues.collect() }
    }

    /// The last checkpoint, with every committed batch since applied to it.
    pub(crate) fn recover(mut recovery: Recovery) -> Result<(Self, Store, LogWriter), StoreError> {
        let mut state = Self::at_checkpoint(recovery.state(), &|number| recovery.lane(number))?;
        let mut charge = Charge::default();
        while let Some(records) = recovery.next_batch()? {
            state.replay(records, &mut charge)?;
        }
        state.reconfigured.clear();
        let (mut store, writer) = recovery.finish()?;
        charge.book(&mut store);
        Ok((state, store, writer))
    }

    pub(crate) fn replay(&mut self, records: &[u8], charge: &mut Charge) -> Result<(), StoreError> {
        Record::each_in(records, |record| self.apply(record, charge))
    }

    pub(crate) fn at_checkpoint(stored: &[u8], lanes: StoredLanes) -> Result<Self, StoreError> {
        let snapshot = match stored {
            [] => Snapshot::default(),
            bytes => postcard::from_bytes(bytes).map_err(|error| StoreError::damaged("manifest", error))?,
        };
        let Snapshot { last_id, clock, secret, definitions, exchanges, queues } = snapshot;
        let mut state = Self { last_id, clock, secret, ..Self::default() };
        definitions.into_iter().for_each(|definition| state.define(definition));
        for (definition, backlog) in queues {
            state.define(Definition::Queue(definition.clone()));
            if let Some(image) = backlog {
                state.queue(definition.id).backlog = Backlog::restore(image, lanes)?;
            }
        }
        exchanges.iter().for_each(|image| state.define(Definition::Exchange(image.definition.clone())));
        for ExchangeImage { definition, bindings, was_bound, held } in exchanges {
            bindings.iter().for_each(|binding| state.define(Definition::Binding(binding.clone())));
            let exchange = state.exchange(definition.id);
            exchange.was_bound = was_bound;
            exchange.held = held.map(|image| Held::restore(image, lanes).map(Box::new)).transpose()?;
            state.next_serial = exchange.held.as_ref().map_or(0, |held| held.next_serial()).max(state.next_serial);
        }
        Ok(state)
    }
}
