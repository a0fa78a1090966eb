//! Binding and unbinding.

use std::sync::Arc;

use duemq_fields::{Table, TableBuf};
use duemq_state::{Binding, Definition, Destination, ExchangeKind, UNDELIVERABLE_QUEUE};

use crate::access::{Caller, Resource, Right};
use crate::core::Core;
use crate::error::{Result, optional, refuse, shown};
use crate::exchanges::{self, refuse_default};
use crate::routing::{MatchMode, check_routing_key, weight_of};
use crate::{queues, topology};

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
        self.check_ends()?;
        self.check_terms(source_kind)
    }

    fn check_ends(&self) -> Result<()> {
        refuse_default(self.source)?;
        match self.destination {
            Resource::Exchange(name) => refuse_default(name)?,
            Resource::Queue(name) if name == UNDELIVERABLE_QUEUE.as_bytes() => {
                refuse!(Forbidden, "queue '{UNDELIVERABLE_QUEUE}' cannot be bound: only the broker puts messages there")
            }
            Resource::Queue(_) => {}
        }
        check_routing_key(self.routing_key)
    }

    /// What the source asks of a new binding.
    fn check_terms(&self, source_kind: ExchangeKind) -> Result<()> {
        match (source_kind, self.destination, self.routing_key) {
            (ExchangeKind::Headers, ..) => MatchMode::of(self.arguments).map(drop),
            (ExchangeKind::ConsistentHash, _, key) => weight_of(key).map(drop),
            (ExchangeKind::LocalRandom, Resource::Exchange(name), _) => {
                refuse!(Invalid, "an x-local-random exchange binds only queues, not exchange '{}'", shown(name))
            }
            (ExchangeKind::LocalRandom, _, key @ [_, ..]) => {
                refuse!(Invalid, "an x-local-random exchange takes only an empty binding key, not '{}'", shown(key))
            }
            _ => Ok(()),
        }
    }
}

/// Gives the binding, and whether it is new.
pub fn bind(core: &mut Core, caller: &Caller, request: BindingRequest) -> Result<(Arc<Binding>, bool)> {
    let binding = Arc::new(resolve(core, caller, request)?);
    request.check_terms(core.access(caller).exchange(binding.source).kind)?;
    let is_new = !exists(core, &binding);
    if is_new {
        topology::define(core, Definition::Binding(binding.clone()), may_survive(core, &binding));
    }
    Ok((binding, is_new))
}

/// Returns whether there was such a binding.
pub fn unbind(core: &mut Core, caller: &Caller, request: BindingRequest) -> Result<bool> {
    let Some(binding) = optional(resolve(core, caller, request))?.filter(|it| exists(core, it)) else {
        return Ok(false);
    };
    let (source, is_durable) = (binding.source, may_survive(core, &binding));
    topology::remove(core, Definition::Binding(Arc::new(binding)), is_durable);
    exchanges::remove_if_unused(core, [source]);
    Ok(true)
}

/// The bindings with these ends and this key, whatever their arguments.
pub fn between(core: &Core, caller: &Caller, source: &[u8], destination: Resource, key: &[u8]) -> Vec<Arc<Binding>> {
    let first = || {
        let vhost = core.access(caller).vhost().ok()?;
        let destination = match destination {
            Resource::Queue(name) => Destination::Queue(*vhost.queues.get(name)?),
            Resource::Exchange(name) => Destination::Exchange(*vhost.exchanges.get(name)?),
        };
        let (source, routing_key) = (*vhost.exchanges.get(source)?, key.to_vec());
        Some(Binding { source, destination, routing_key, arguments: TableBuf::default() })
    };
    let Some(first) = first() else { return Vec::new() };
    let following = core.catalog().exchanges()[&first.source].bindings.range::<Binding, _>(&first..);
    following.take_while(|it| it.destination == first.destination && it.routing_key == key).cloned().collect()
}

fn exists(core: &Core, binding: &Binding) -> bool {
    core.catalog().exchanges()[&binding.source].bindings.contains(binding)
}

/// Even a transient exchange survives a restart while it holds messages.
fn may_survive(core: &Core, binding: &Binding) -> bool {
    match binding.destination {
        Destination::Queue(id) => core.catalog().queues()[&id].definition.survives_restart(),
        Destination::Exchange(_) => true,
    }
}

fn resolve(core: &Core, caller: &Caller, request: BindingRequest) -> Result<Binding> {
    let access = core.access(caller);
    access.authorize(Right::Write, request.destination)?;
    access.authorize(Right::Read, Resource::Exchange(request.source))?;
    let source = access.exchange(access.find_exchange(request.source)?);
    request.check_ends()?;
    access.authorize_topic(Right::Read, source, request.routing_key)?;
    let destination = match request.destination {
        Resource::Queue(name) => Destination::Queue(queues::find(core, caller, name)?),
        Resource::Exchange(name) => Destination::Exchange(access.find_exchange(name)?),
    };
    let mut entries: Vec<_> = request.arguments.iter().collect();
    entries.sort_by_key(|(name, _)| *name);
    let arguments = entries.into_iter().fold(TableBuf::default(), |table, (name, value)| table.with(name, value));
    Ok(Binding { source: source.id, destination, routing_key: request.routing_key.to_vec(), arguments })
}
