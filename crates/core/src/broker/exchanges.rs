//! Declaring and deleting exchanges.

use std::sync::Arc;

use duemq_wire::{Table, Value};

use super::queues::optional;
use super::{Access, Broker, Caller, Resource};
use crate::arguments::check_same;
use crate::definition::{DELAYED_EXCHANGE_TYPE, Definition, ExchangeDefinition, ExchangeKind};
use crate::ids::ExchangeId;
use crate::record::Record;
use crate::refusal::{Result, quoted, refusal, refuse, shown};
use crate::state::Exchange;
use crate::time::Moment;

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
            let known = "direct, fanout, topic, headers and x-delayed-message";
            refuse!(PreconditionFailed, "unknown exchange type '{}'; DueMQ has {known}", shown(self.type_name));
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
            refuse!(AccessRefused, "exchange name '{}' contains reserved prefix 'amq.*'", shown(self.name));
        }
        if let Some(value) = self.arguments.get(ALTERNATE).filter(|value| value.as_text().is_none()) {
            refuse!(
                PreconditionFailed,
                "invalid arg '{ALTERNATE}' for {}: expected a string, got {}",
                subject(),
                quoted(value)
            );
        }
        let delayed_type = self.arguments.get("x-delayed-type");
        let routing_kind = match delayed_type {
            Some(Value::Text(name) | Value::Bytes(name)) => ExchangeKind::named(name),
            _ => None,
        };
        own_kind.or(routing_kind).ok_or_else(|| {
            let got = delayed_type.map_or("none".to_owned(), quoted);
            refusal!(
                PreconditionFailed,
                "invalid arg 'x-delayed-type' for {}: expected direct, fanout, topic or headers, got {got}",
                subject()
            )
        })
    }
}

pub(super) fn refuse_default(name: &[u8]) -> Result<()> {
    match name {
        b"" => refuse!(AccessRefused, "operation not permitted on the default exchange"),
        _ => Ok(()),
    }
}

impl Broker {
    /// Gives the exchange, and whether it is new.
    pub fn declare_exchange(&mut self, caller: &Caller, request: ExchangeRequest) -> Result<(ExchangeId, bool)> {
        self.authorize(caller, Access::Configure, Resource::Exchange(request.name))?;
        let vhost = self.vhost_of(caller)?;
        let existing = vhost.exchanges.get(request.name).map(|id| &*self.state.exchanges[id].definition);
        let kind = request.check(&vhost.definition.name, existing)?;
        if let Some(exchange) = existing {
            return Ok((exchange.id, false));
        }
        if let Some(Value::Text(alternate)) = request.arguments.get(ALTERNATE) {
            self.authorize(caller, Access::Read, Resource::Exchange(request.name))?;
            self.authorize(caller, Access::Write, Resource::Exchange(alternate))?;
        }
        let id = ExchangeId(self.next_id());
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
        };
        self.change(Record::Define(Definition::Exchange(Arc::new(definition))), request.durable);
        Ok((id, true))
    }

    /// Discards what the exchange holds. Returns whether there was such an exchange.
    pub fn delete_exchange(&mut self, caller: &Caller, name: &[u8], if_unused: bool) -> Result<bool> {
        refuse_default(name)?;
        let describe = || self.describe(caller, Resource::Exchange(name));
        if name.starts_with(b"amq.") {
            refuse!(AccessRefused, "deletion of system {} not allowed", describe());
        }
        self.authorize(caller, Access::Configure, Resource::Exchange(name))?;
        let Some(id) = optional(self.find_exchange(caller, name))? else { return Ok(false) };
        let exchange = &self.state.exchanges[&id];
        if if_unused && is_in_use(exchange) {
            let (bindings, held) = (exchange.bindings.len(), exchange.messages_delayed());
            refuse!(PreconditionFailed, "{} in use: it has {bindings} bindings and holds {held} messages", describe());
        }
        self.remove_exchanges(vec![id]);
        Ok(true)
    }

    /// Removes those of the exchanges that are auto-delete and have lost their last binding and message.
    pub(super) fn remove_if_unused(&mut self, candidates: impl IntoIterator<Item = ExchangeId>) {
        let unused = candidates.into_iter().filter(|id| self.is_abandoned(*id)).collect();
        self.remove_exchanges(unused);
    }

    pub(super) fn is_abandoned(&self, id: ExchangeId) -> bool {
        self.state.exchanges.get(&id).is_some_and(|it| it.definition.auto_delete && it.was_bound && !is_in_use(it))
    }

    pub(super) fn remove_exchanges(&mut self, mut doomed: Vec<ExchangeId>) {
        while let Some(id) = doomed.pop() {
            let Some(exchange) = self.state.exchanges.get(&id) else { continue };
            let sources: Vec<_> = exchange.inbound.iter().map(|binding| binding.source).collect();
            let record = Record::Remove(Definition::Exchange(exchange.definition.clone()));
            self.set_exchange_wake(id, (Moment::NEVER, 0));
            self.change(record, true);
            doomed.extend(sources.into_iter().filter(|source| self.is_abandoned(*source)));
        }
    }
}

fn is_in_use(exchange: &Exchange) -> bool {
    !exchange.bindings.is_empty() || exchange.messages_delayed() > 0
}
