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
        self.contents.define(definition);
    }

    pub(super) fn remove(&mut self, definition: &Definition) {
        let exists = self.has_all_that_is_named_in(definition)
            && match definition {
                Definition::Vhost(it) => self.catalog().vhosts().contains_key(&it.id),
                Definition::Exchange(it) => self.catalog().exchanges().contains_key(&it.id),
                Definition::Queue(it) => self.catalog().queues().contains_key(&it.id),
                Definition::Binding(it) => self.catalog().exchanges()[&it.source].bindings.contains(it),
                _ => true,
            };
        if !exists {
            return;
        }
        match definition {
            Definition::Vhost(vhost) => self.empty(vhost.id),
            Definition::Exchange(exchange) => _ = self.ledgers.remove(&exchange.id.0),
            Definition::Queue(queue) => _ = self.ledgers.remove(&queue.id.0),
            _ => {}
        }
        self.contents.remove(&mut self.salvage.lanes, definition.clone());
    }

    fn empty(&mut self, vhost: VhostId) {
        let (catalog, vhost) = (self.catalog(), &self.catalog().vhosts()[&vhost]);
        let queues = vhost.queues.values().map(|id| Definition::Queue(catalog.queues()[id].definition.clone()));
        let exchanges =
            vhost.exchanges.values().map(|id| Definition::Exchange(catalog.exchanges()[id].definition.clone()));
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
            Definition::Binding(binding) => {
                return self.catalog().exchanges().contains_key(&binding.source)
                    && match binding.destination {
                        Destination::Queue(id) => self.catalog().queues().contains_key(&id),
                        Destination::Exchange(id) => self.catalog().exchanges().contains_key(&id),
                    };
            }
        };
        vhost.is_none_or(|id| self.catalog().vhosts().contains_key(&id))
    }

    /// What must have been removed for this to be defined.
    fn namesake(&self, definition: &Definition) -> Option<Definition> {
        let catalog = self.catalog();
        Some(match definition {
            Definition::Vhost(new) => {
                let old = catalog.vhost_named(&new.name).filter(|old| old.definition.id != new.id)?;
                Definition::Vhost(old.definition.clone())
            }
            Definition::Exchange(new) => {
                let old =
                    catalog.vhosts()[&new.vhost].exchanges.get(new.name.as_bytes()).filter(|id| **id != new.id)?;
                Definition::Exchange(catalog.exchanges()[old].definition.clone())
            }
            Definition::Queue(new) => {
                let old = catalog.vhosts()[&new.vhost].queues.get(new.name.as_bytes())?;
                Definition::Queue(catalog.queues()[old].definition.clone())
            }
            Definition::Binding(_) => definition.clone(),
            _ => return None,
        })
    }
}
