//! Applies definitions from a log in which earlier ones, or their removal, may be missing.

use super::Remains;
use crate::definition::{Definition, Destination};
use crate::ids::VhostId;

impl Remains {
    pub(super) fn define(&mut self, definition: Definition) {
        if !self.has_all_that_is_named_in(&definition) {
            self.dropped_definitions += 1;
            return;
        }
        if let Some(namesake) = self.namesake(&definition) {
            self.remove(&namesake);
        }
        self.state.define(definition);
    }

    pub(super) fn remove(&mut self, definition: &Definition) {
        let exists = self.has_all_that_is_named_in(definition)
            && match definition {
                Definition::Vhost(it) => self.state.vhosts.contains_key(&it.id),
                Definition::Exchange(it) => self.state.exchanges.contains_key(&it.id),
                Definition::Queue(it) => self.state.queues.contains_key(&it.id),
                Definition::Binding(it) => self.state.exchanges[&it.source].bindings.contains(it),
                _ => true,
            };
        if !exists {
            return;
        }
        match definition {
            Definition::Vhost(vhost) => self.empty(vhost.id),
            Definition::Exchange(exchange) => _ = self.shelves.remove(&exchange.id.0),
            Definition::Queue(queue) => _ = self.shelves.remove(&queue.id.0),
            _ => {}
        }
        self.state.remove(definition);
    }

    fn empty(&mut self, vhost: VhostId) {
        let (state, vhost) = (&self.state, &self.state.vhosts[&vhost]);
        let queues = vhost.queues.values().map(|id| Definition::Queue(state.queues[id].definition.clone()));
        let exchanges = vhost.exchanges.values().map(|id| Definition::Exchange(state.exchanges[id].definition.clone()));
        queues.chain(exchanges).collect::<Vec<_>>().iter().for_each(|definition| self.remove(definition));
    }

    fn has_all_that_is_named_in(&self, definition: &Definition) -> bool {
        let vhost = match definition {
            Definition::Vhost(_) | Definition::User(_) => None,
            Definition::Exchange(it) => Some(it.vhost),
            Definition::Queue(it) => Some(it.vhost),
            Definition::Policy(it) => Some(it.vhost),
            Definition::Permission(it) => Some(it.vhost),
            Definition::TopicPermission(it) => Some(it.vhost),
            Definition::Parameter(it) => it.vhost,
            Definition::Protection(vhost) => Some(*vhost),
            Definition::Binding(binding) => {
                return self.state.exchanges.contains_key(&binding.source)
                    && match binding.destination {
                        Destination::Queue(id) => self.state.queues.contains_key(&id),
                        Destination::Exchange(id) => self.state.exchanges.contains_key(&id),
                    };
            }
        };
        vhost.is_none_or(|id| self.state.vhosts.contains_key(&id))
    }

    /// What must have been removed for this to be defined.
    fn namesake(&self, definition: &Definition) -> Option<Definition> {
        let state = &self.state;
        Some(match definition {
            Definition::Vhost(new) => {
                let old = state.vhost_named(&new.name).filter(|old| old.definition.id != new.id)?;
                Definition::Vhost(old.definition.clone())
            }
            Definition::Exchange(new) => {
                let old = state.vhosts[&new.vhost].exchanges.get(new.name.as_bytes())?;
                Definition::Exchange(state.exchanges[old].definition.clone())
            }
            Definition::Queue(new) => {
                let old = state.vhosts[&new.vhost].queues.get(new.name.as_bytes())?;
                Definition::Queue(state.queues[old].definition.clone())
            }
            Definition::Binding(_) => definition.clone(),
            _ => return None,
        })
    }
}
