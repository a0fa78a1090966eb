//! Exchanges: list, look up, declare and delete. Both `""` and `amq.default` name the default exchange.

use std::sync::Arc;

use duemq_core::{
    Broker, DEFAULT_EXCHANGE, ExchangeDefinition, ExchangeId, ExchangeRequest, ExchangeTraffic, Policies,
    VhostDefinition,
};
use duemq_wire::TableBuf;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Governance, own};
use crate::error::found;
use crate::listing::Row;
use crate::rates::{Rates, Subject, padded};
use crate::{Error, ExchangeStats, Identity, ListQuery, Management, Page, Result, Role, json};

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

pub(crate) fn exchange_id(broker: &Broker, who: &Identity, vhost: &str, name: &str) -> Result<ExchangeId> {
    who.vhost(broker, vhost)?.exchanges.get(wire_name(name)).copied().ok_or_else(|| Error::missing("exchange", name))
}

pub(crate) fn exchange_ids(broker: &Broker, who: &Identity, vhost: Option<&str>) -> Result<Vec<ExchangeId>> {
    Ok(who.vhosts(broker, vhost)?.iter().flat_map(|it| it.exchanges.values().copied()).collect())
}

pub(crate) struct ExchangeRow {
    pub definition: Arc<ExchangeDefinition>,
    pub vhost: Arc<VhostDefinition>,
    policies: Policies,
    alternate: Option<Arc<[u8]>>,
    pub delayed: u64,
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

impl ExchangeRow {
    fn of(broker: &Broker, id: ExchangeId) -> Option<Self> {
        let exchange = broker.state().exchanges.get(&id)?;
        Some(Self {
            definition: exchange.definition.clone(),
            vhost: broker.state().vhosts.get(&exchange.definition.vhost)?.definition.clone(),
            policies: exchange.policies.clone(),
            alternate: exchange.alternate.clone(),
            delayed: exchange.messages_delayed(),
            traffic: exchange.traffic,
        })
    }

    fn view(&self, rates: &Rates) -> ExchangeView {
        let (definition, counts) = (&self.definition, padded([self.traffic.publish_in, self.traffic.publish_out]));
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
            ignored_delays: self.traffic.ignored_delays,
            message_stats: rates.if_any(Subject::Exchange(definition.id), counts).map(ExchangeStats::new),
        }
    }
}

impl Management {
    pub(crate) async fn exchange_rows(&self, who: &Identity, vhost: Option<&str>) -> Result<Vec<ExchangeRow>> {
        let vhost = vhost.map(String::from);
        let ids = self.read(who, Role::Management, move |broker, who| exchange_ids(broker, who, vhost.as_deref()));
        self.gather(ids.await?, |broker, id, rows| ExchangeRow::of(broker, id).map(|row| rows.push(row))).await
    }

    pub async fn exchanges(
        &self,
        who: &Identity,
        vhost: Option<&str>,
        query: &ListQuery,
    ) -> Result<Page<ExchangeView>> {
        let (rows, rates) = (self.exchange_rows(who, vhost).await?, self.sampler.rates());
        query.select(&rows, |row| row.view(&rates))
    }

    pub async fn exchange(&self, who: &Identity, vhost: &str, name: &str) -> Result<ExchangeView> {
        own!(vhost, name);
        let row = self.read(who, Role::Management, move |broker, who| {
            ExchangeRow::of(broker, exchange_id(broker, who, &vhost, &name)?).ok_or(Error::NoVhost(vhost))
        });
        Ok(row.await?.view(&self.sampler.rates()))
    }

    pub async fn declare_exchange(&self, who: &Identity, vhost: &str, name: &str, new: NewExchange) -> Result<bool> {
        own!(vhost, name);
        let arguments = json::to_table("arguments", &new.arguments)?;
        self.write(who, Role::Management, move |broker, who| {
            Ok(broker.declare_exchange(&who.caller(broker, &vhost)?, new.request(&name, &arguments))?.1)
        })
        .await
    }

    pub async fn delete_exchange(&self, who: &Identity, vhost: &str, name: &str, if_unused: bool) -> Result<()> {
        own!(vhost, name);
        self.write(who, Role::Management, move |broker, who| {
            found(broker.delete_exchange(&who.caller(broker, &vhost)?, wire_name(&name), if_unused)?, "exchange", &name)
        })
        .await
    }
}
