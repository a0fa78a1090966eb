//! Declaring, pausing and deleting exchanges.

use std::sync::Arc;

use duemq_fields::{Table, Value};
use duemq_state::{DELAYED_EXCHANGE_TYPE, Definition, ExchangeDefinition, ExchangeId, ExchangeKind};

use crate::access::{Caller, Resource, Right};
use crate::arguments::check_same;
use crate::core::Core;
use crate::error::{Result, optional, quoted, refuse, shown};
use crate::routing::HashedPart;
use crate::{deadlines, topology};

const ALTERNATE: &str = "alternate-exchange";

#[derive(Clone, Copy, Debug)]
pub struct ExchangeRequest<'a> {
    pub name: &'a [u8],
    pub type_name: &'a [u8],
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Table<'a>,
}

impl ExchangeRequest<'_> {
    /// Checks the request by itself, or against the exchange that has its name, and says how it routes.
    pub fn check(&self, vhost: &str, existing: Option<&ExchangeDefinition>) -> Result<ExchangeKind> {
        let subject = || Resource::Exchange(self.name).describe(vhost);
        refuse_default(self.name)?;
        let own_kind = ExchangeKind::named(self.type_name);
        if own_kind.is_none() && self.type_name != DELAYED_EXCHANGE_TYPE.as_bytes() {
            let (name, known) = (shown(self.type_name), kind_names());
            refuse!(Invalid, "unknown exchange type '{name}'; DueMQ has {known} and {DELAYED_EXCHANGE_TYPE}");
        }
        if let Some(current) = existing {
            for (name, received, current) in [
                ("type", Value::Text(self.type_name), Value::Text(current.type_name().as_bytes())),
                ("durable", Value::Bool(self.durable), Value::Bool(current.durable)),
                ("auto_delete", Value::Bool(self.auto_delete), Value::Bool(current.auto_delete)),
                ("internal", Value::Bool(self.internal), Value::Bool(current.internal)),
            ] {
                check_same(name, Some(received), Some(current), &subject)?;
            }
            check_same(
                ALTERNATE,
                self.arguments.get(ALTERNATE),
                current.arguments.as_table().get(ALTERNATE),
                &subject,
            )?;
            return Ok(current.kind);
        }
        if Resource::Exchange(self.name).checked_name()?.starts_with("amq.") {
            refuse!(Forbidden, "exchange name '{}' contains reserved prefix 'amq.*'", shown(self.name));
        }
        if let Some(value) = self.arguments.get(ALTERNATE).filter(|value| value.as_text().is_none()) {
            refuse!(Invalid, "invalid arg '{ALTERNATE}' for {}: expected a string, got {}", subject(), quoted(value));
        }
        let delayed_type = self.arguments.get("x-delayed-type");
        let routing_kind = match delayed_type {
            Some(Value::Text(name) | Value::Bytes(name)) => ExchangeKind::named(name),
            _ => None,
        };
        let Some(kind) = own_kind.or(routing_kind) else {
            let (got, known) = (delayed_type.map_or("none".to_owned(), quoted), kind_names());
            refuse!(Invalid, "invalid arg 'x-delayed-type' for {}: got {got}, expected one of {known}", subject());
        };
        if kind == ExchangeKind::ConsistentHash {
            HashedPart::of(self.arguments)?;
        }
        Ok(kind)
    }
}

fn kind_names() -> String {
    ExchangeKind::ALL.map(ExchangeKind::name).join(", ")
}

pub(crate) fn refuse_default(name: &[u8]) -> Result<()> {
    match name {
        b"" => refuse!(Forbidden, "operation not permitted on the default exchange"),
        _ => Ok(()),
    }
}

/// Gives the exchange, and whether it is new.
pub fn declare(core: &mut Core, caller: &Caller, request: ExchangeRequest) -> Result<(ExchangeId, bool)> {
    let access = core.access(caller);
    access.authorize(Right::Configure, Resource::Exchange(request.name))?;
    let vhost = access.vhost()?;
    let existing = vhost.exchanges.get(request.name).map(|id| access.exchange(*id));
    let kind = request.check(&vhost.definition.name, existing)?;
    if let Some(exchange) = existing {
        return Ok((exchange.id, false));
    }
    if let Some(Value::Text(alternate)) = request.arguments.get(ALTERNATE) {
        access.authorize(Right::Read, Resource::Exchange(request.name))?;
        access.authorize(Right::Write, Resource::Exchange(alternate))?;
    }
    let id = ExchangeId(topology::next_id(core));
    let definition = ExchangeDefinition {
        id,
        vhost: caller.vhost,
        name: Resource::Exchange(request.name).checked_name()?.to_owned(),
        kind,
        delayed: request.type_name == DELAYED_EXCHANGE_TYPE.as_bytes(),
        durable: request.durable,
        auto_delete: request.auto_delete,
        internal: request.internal,
        arguments: request.arguments.into(),
        was_bound: false,
        is_paused: false,
        resumed: None,
    };
    topology::define(core, Definition::Exchange(Arc::new(definition)), request.durable);
    Ok((id, true))
}

/// While it is paused, an exchange releases nothing. Returns whether that has changed.
pub fn set_paused(core: &mut Core, caller: &Caller, name: &[u8], is_paused: bool) -> Result<bool> {
    let access = core.access(caller);
    access.authorize(Right::Configure, Resource::Exchange(name))?;
    let definition = access.exchange(access.find_exchange(name)?);
    if definition.is_paused == is_paused {
        return Ok(false);
    }
    let (id, now) = (definition.id, core.clock.now());
    let changed = ExchangeDefinition { is_paused, resumed: (!is_paused).then_some(now), ..definition.clone() };
    topology::define(core, Definition::Exchange(Arc::new(changed)), true);
    if !is_paused {
        deadlines::wake_exchange_by(core, id, now);
    }
    Ok(true)
}

/// Discards what the exchange holds. Returns whether there was such an exchange.
pub fn delete(core: &mut Core, caller: &Caller, name: &[u8], if_unused: bool) -> Result<bool> {
    refuse_default(name)?;
    let access = core.access(caller);
    if name.starts_with(b"amq.") {
        refuse!(Forbidden, "deletion of system {} not allowed", access.describe(Resource::Exchange(name)));
    }
    access.authorize(Right::Configure, Resource::Exchange(name))?;
    let Some(id) = optional(access.find_exchange(name))? else { return Ok(false) };
    let (bindings, held) = (core.catalog().exchanges()[&id].bindings.len(), core.state.held_count(id));
    if if_unused && (bindings > 0 || held > 0) {
        let what = access.describe(Resource::Exchange(name));
        refuse!(Invalid, "{what} in use: it has {bindings} bindings and holds {held} messages");
    }
    remove(core, vec![id]);
    Ok(true)
}

pub(crate) fn remove_if_unused(core: &mut Core, candidates: impl IntoIterator<Item = ExchangeId>) {
    remove(core, candidates.into_iter().filter(|id| is_abandoned(core, *id)).collect());
}

/// Whether it is auto-delete, and has lost its last binding and message.
pub(crate) fn is_abandoned(core: &Core, id: ExchangeId) -> bool {
    core.catalog().exchanges().get(&id).is_some_and(|it| {
        it.definition.auto_delete && it.definition.was_bound && it.bindings.is_empty() && core.state.held_count(id) == 0
    })
}

pub(crate) fn remove(core: &mut Core, mut doomed: Vec<ExchangeId>) {
    while let Some(id) = doomed.pop() {
        let Some(exchange) = core.catalog().exchanges().get(&id) else { continue };
        let sources: Vec<_> = exchange.inbound.iter().map(|binding| binding.source).collect();
        topology::remove(core, Definition::Exchange(exchange.definition.clone()), true);
        doomed.extend(sources.into_iter().filter(|source| is_abandoned(core, *source)));
    }
}
