//! Exchanges: list, look up, declare, pause and delete. Both `""` and `amq.default` name the default exchange.

use std::sync::Arc;

use duemq_broker::Broker;
use duemq_core::exchanges::ExchangeRequest;
use duemq_core::{Core, DEFAULT_EXCHANGE, ExchangeDefinition, ExchangeId, ExchangeTraffic, Policies, VhostDefinition};
use duemq_fields::TableBuf;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::counters::{Counters, ExchangeCounts};
use crate::error::found;
use crate::policies::Governance;
use crate::rates::Rates;
use crate::slices::{Copied, copy_rows};
use crate::{
    Attempt, Deed, Error, ExchangeStats, Identity, ListQuery, Management, Page, Result, Row, Scope, UserCommand,
    UserQuery, json,
};

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ExchangeView {
    /// Empty for the default exchange.
    pub name: String,
    pub vhost: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Value,
    #[serde(flatten)]
    pub governance: Governance,
    /// The one in effect, from an argument or a policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alternate_exchange: Option<String>,
    /// The messages that it holds until they are due.
    pub messages_delayed: u64,
    /// Those of them that are paused one by one.
    pub messages_paused: u64,
    /// Whether it releases nothing for now.
    pub paused: bool,
    /// Publishes with an `x-delay` that no delayed exchange saw.
    pub ignored_delays: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_stats: Option<ExchangeStats>,
}

#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct NewExchange {
    #[serde(rename = "type", default = "direct")]
    pub kind: String,
    #[serde(default, deserialize_with = "json::flag")]
    pub durable: bool,
    #[serde(default, deserialize_with = "json::flag")]
    pub auto_delete: bool,
    #[serde(default, deserialize_with = "json::flag")]
    pub internal: bool,
    #[serde(default)]
    pub arguments: Value,
}

fn direct() -> String {
    "direct".into()
}

impl NewExchange {
    pub(crate) fn request<'a>(&'a self, name: &'a str, arguments: &'a TableBuf) -> ExchangeRequest<'a> {
        ExchangeRequest {
            name: wire_name(name),
            type_name: self.kind.as_bytes(),
            durable: self.durable,
            auto_delete: self.auto_delete,
            internal: self.internal,
            arguments: arguments.as_table(),
        }
    }
}

/// An exchange's name as AMQP has it.
pub(crate) fn wire_name(name: &str) -> &[u8] {
    if name == DEFAULT_EXCHANGE { b"" } else { name.as_bytes() }
}

pub(crate) struct ExchangeRow {
    pub definition: Arc<ExchangeDefinition>,
    pub vhost: Arc<VhostDefinition>,
    pub policies: Policies,
    alternate: Option<Arc<[u8]>>,
    pub delayed: u64,
    pub paused_schedules: u64,
    pub traffic: ExchangeTraffic,
}

impl Row for ExchangeRow {
    fn names(&self) -> (&str, &str) {
        (&self.vhost.name, &self.definition.name)
    }

    fn number(&self, field: &str) -> Option<u64> {
        (field == "messages_delayed").then_some(self.delayed)
    }
}

impl Copied for ExchangeRow {
    type Key = ExchangeId;

    fn copy(broker: &Broker, id: ExchangeId, rows: &mut Vec<Self>) -> Option<()> {
        Self::of(broker.core(), id).map(|row| rows.push(row))
    }
}

impl ExchangeRow {
    fn of(core: &Core, id: ExchangeId) -> Option<Self> {
        let exchange = core.exchange(id)?;
        Some(Self {
            definition: exchange.definition.clone(),
            vhost: core.catalog().vhosts().get(&exchange.definition.vhost)?.definition.clone(),
            policies: exchange.policies.clone(),
            alternate: exchange.alternate.clone(),
            delayed: core.state().held_count(id),
            paused_schedules: core.state().held(id).map_or(0, |held| held.paused_count()),
            traffic: exchange.traffic,
        })
    }

    fn view(&self, rates: &Rates) -> ExchangeView {
        let (definition, counts) = (&self.definition, ExchangeCounts::of(self.traffic).if_any());
        ExchangeView {
            name: definition.name.clone(),
            vhost: self.vhost.name.clone(),
            kind: definition.type_name(),
            durable: definition.durable,
            auto_delete: definition.auto_delete,
            internal: definition.internal,
            arguments: json::from_table(definition.arguments.as_table()),
            governance: Governance::of(&self.policies),
            alternate_exchange: self.alternate.as_deref().map(json::text),
            messages_delayed: self.delayed,
            messages_paused: self.paused_schedules,
            paused: definition.is_paused,
            ignored_delays: self.traffic.ignored_delays,
            message_stats: counts.map(|now| rates.of(now, |reading| reading.exchanges.get(&definition.id).copied())),
        }
    }
}

pub(crate) struct ListExchanges;

impl UserQuery for ListExchanges {
    type Answer = Vec<ExchangeId>;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<Vec<ExchangeId>> {
        Ok(scope.vhosts(broker.core())?.iter().flat_map(|vhost| vhost.exchanges.values().copied()).collect())
    }
}

pub(crate) async fn rows(ops: &Management, who: &Identity, vhost: Option<&str>) -> Result<Vec<ExchangeRow>> {
    copy_rows(ops, vhost, ops.query(who, vhost, ListExchanges).await?).await
}

pub async fn list(
    ops: &Management,
    who: &Identity,
    vhost: Option<&str>,
    query: &ListQuery,
) -> Result<Page<ExchangeView>> {
    let rows = rows(ops, who, vhost).await?;
    let rates = ops.rates(rows.len());
    query.select(&rows, |row| row.view(&rates))
}

struct FindExchange {
    name: String,
}

impl UserQuery for FindExchange {
    type Answer = ExchangeRow;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<ExchangeRow> {
        let id = scope.exchange(broker.core(), &self.name)?.definition.id;
        ExchangeRow::of(broker.core(), id).ok_or_else(|| Error::missing("exchange", &self.name))
    }
}

pub async fn get(ops: &Management, who: &Identity, vhost: &str, name: &str) -> Result<ExchangeView> {
    Ok(ops.query(who, Some(vhost), FindExchange { name: name.into() }).await?.view(&ops.rates(1)))
}

struct DeclareExchange {
    name: String,
    new: NewExchange,
    arguments: TableBuf,
}

impl UserCommand for DeclareExchange {
    type Outcome = bool;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        let (caller, request) = (scope.caller(broker.core())?, self.new.request(&self.name, &self.arguments));
        Ok(duemq_core::exchanges::declare(broker.core_mut(), &caller, request)?.1)
    }

    fn deed(&self, is_new: &bool, _: &Scope) -> Option<Deed> {
        is_new.then(|| Deed::new("declared an exchange", &self.name))
    }
}

pub async fn declare(ops: &Management, who: &Identity, vhost: &str, name: &str, new: NewExchange) -> Result<bool> {
    let arguments = json::to_table("arguments", &new.arguments)?;
    ops.command(who, Some(vhost), DeclareExchange { name: json::one_line(name), new, arguments }).await
}

struct PauseExchange {
    name: String,
    is_paused: bool,
}

impl UserCommand for PauseExchange {
    type Outcome = bool;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        let caller = scope.caller(broker.core())?;
        Ok(duemq_core::exchanges::set_paused(broker.core_mut(), &caller, wire_name(&self.name), self.is_paused)?)
    }

    fn deed(&self, has_changed: &bool, _: &Scope) -> Option<Deed> {
        let action = if self.is_paused { "paused an exchange" } else { "resumed an exchange" };
        has_changed.then(|| Deed::new(action, &self.name))
    }
}

/// While it is paused, an exchange releases nothing that it holds.
pub async fn set_paused(ops: &Management, who: &Identity, vhost: &str, name: &str, is_paused: bool) -> Result<()> {
    ops.command(who, Some(vhost), PauseExchange { name: name.into(), is_paused }).await.map(drop)
}

struct DeleteExchange {
    name: String,
    if_unused: bool,
}

impl UserCommand for DeleteExchange {
    /// The number of messages that it held, if it was there.
    type Outcome = Option<u64>;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<Option<u64>> {
        let (caller, core) = (scope.caller(broker.core())?, broker.core_mut());
        let held = scope.exchange(core, &self.name).map_or(0, |it| core.state().held_count(it.definition.id));
        Ok(duemq_core::exchanges::delete(core, &caller, wire_name(&self.name), self.if_unused)?.then_some(held))
    }

    fn deed(&self, held: &Option<u64>, _: &Scope) -> Option<Deed> {
        held.map(|held| Deed::new("deleted an exchange", &self.name).counting(held))
    }
}

pub async fn delete(ops: &Management, who: &Identity, vhost: &str, name: &str, if_unused: bool) -> Result<()> {
    found(
        ops.command(who, Some(vhost), DeleteExchange { name: name.into(), if_unused }).await?.is_some(),
        "exchange",
        name,
    )
}
