//! Binding and unbinding.

use std::sync::Arc;

use duemq_wire::{Table, TableBuf};

use super::exchanges::refuse_default;
use super::queues::optional;
use super::walk::check_routing_key;
use super::{Access, Broker, Caller, Resource};
use crate::definition::{Binding, Definition, Destination, ExchangeKind, UNDELIVERABLE_QUEUE};
use crate::record::Record;
use crate::refusal::{Result, refuse};
use crate::routing::MatchMode;

#[derive(Clone, Copy, Debug)]
pub struct BindingRequest<'a> {
    pub source: &'a [u8],
    pub destination: Resource<'a>,
    pub routing_key: &'a [u8],
    pub arguments: Table<'a>,
}

impl BindingRequest<'_> {
    /// Checks what does not depend on the caller. Both ends must exist too.
    pub fn check(&self, source_kind: ExchangeKind) -> Result<()> {
        refuse_default(self.source)?;
        match self.destination {
            Resource::Exchange(name) => refuse_default(name)?,
            Resource::Queue(name) if name == UNDELIVERABLE_QUEUE.as_bytes() => {
                refuse!(
                    AccessRefused,
                    "queue '{UNDELIVERABLE_QUEUE}' cannot be bound: only the broker puts messages there"
                )
            }
            Resource::Queue(_) => {}
        }
        check_routing_key(self.routing_key)?;
        if source_kind == ExchangeKind::Headers {
            MatchMode::of(self.arguments)?;
        }
        Ok(())
    }
}

impl Broker {
    /// Gives the binding, and whether it is new.
    pub fn bind(&mut self, caller: &Caller, request: BindingRequest) -> Result<(Arc<Binding>, bool)> {
        let binding = Arc::new(self.resolve_binding(caller, request)?);
        let is_new = !self.state.exchange(binding.source).bindings.contains(&binding);
        if is_new {
            self.change(Record::Define(Definition::Binding(binding.clone())), self.may_survive(&binding));
        }
        Ok((binding, is_new))
    }

    /// Returns whether there was such a binding.
    pub fn unbind(&mut self, caller: &Caller, request: BindingRequest) -> Result<bool> {
        let binding = optional(self.resolve_binding(caller, request))?;
        let Some(binding) = binding.filter(|it| self.state.exchanges[&it.source].bindings.contains(it)) else {
            return Ok(false);
        };
        let (source, durable) = (binding.source, self.may_survive(&binding));
        self.change(Record::Remove(Definition::Binding(Arc::new(binding))), durable);
        self.remove_if_unused([source]);
        Ok(true)
    }

    /// Even a transient exchange survives a restart while it holds messages.
    fn may_survive(&self, binding: &Binding) -> bool {
        match binding.destination {
            Destination::Queue(id) => self.state.queues[&id].definition.survives_restart(),
            Destination::Exchange(_) => true,
        }
    }

    fn resolve_binding(&self, caller: &Caller, request: BindingRequest) -> Result<Binding> {
        self.authorize(caller, Access::Write, request.destination)?;
        self.authorize(caller, Access::Read, Resource::Exchange(request.source))?;
        let source = &self.state.exchanges[&self.find_exchange(caller, request.source)?].definition;
        request.check(source.kind)?;
        self.authorize_topic(caller, Access::Read, source, request.routing_key)?;
        let destination = match request.destination {
            Resource::Queue(name) => Destination::Queue(self.find_queue(caller, name)?),
            Resource::Exchange(name) => Destination::Exchange(self.find_exchange(caller, name)?),
        };
        let mut entries: Vec<_> = request.arguments.iter().collect();
        entries.sort_by_key(|(name, _)| *name);
        let arguments = entries.into_iter().fold(TableBuf::default(), |table, (name, value)| table.with(name, value));
        Ok(Binding { source: source.id, destination, routing_key: request.routing_key.to_vec(), arguments })
    }
}
