//! Bindings: list, bind and unbind.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use duemq_core::{
    Binding, BindingRequest, Broker, Destination, ExchangeDefinition, QueueDefinition, Resource, VhostDefinition,
};
use duemq_wire::TableBuf;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::{exchange_id, exchange_ids, own, queue_id, wire_name};
use crate::error::found;
use crate::listing::Row;
use crate::{Error, Identity, Management, Result, Role, json};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DestinationType {
    Queue,
    Exchange,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct BindingView {
    pub source: String,
    pub vhost: String,
    pub destination: String,
    pub destination_type: DestinationType,
    pub routing_key: String,
    pub arguments: Value,
    /// Tells it from other bindings with the same ends.
    pub properties_key: String,
}

/// The two ends of a binding.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct BindingEnds {
    pub source: String,
    pub destination: String,
    pub destination_type: DestinationType,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(default)]
pub struct NewBinding {
    pub routing_key: String,
    pub arguments: Value,
}

/// Which bindings of one vhost.
#[derive(Clone, Debug)]
pub enum BindingFilter {
    FromExchange(String),
    ToExchange(String),
    ToQueue(String),
    Between(BindingEnds),
}

impl BindingEnds {
    pub(crate) fn request<'a>(&'a self, routing_key: &'a [u8], arguments: &'a TableBuf) -> BindingRequest<'a> {
        let destination = match self.destination_type {
            DestinationType::Queue => Resource::Queue(self.destination.as_bytes()),
            DestinationType::Exchange => Resource::Exchange(wire_name(&self.destination)),
        };
        BindingRequest { source: wire_name(&self.source), destination, routing_key, arguments: arguments.as_table() }
    }

    fn bindings(&self, broker: &Broker, who: &Identity, vhost: &str) -> Result<Vec<Arc<Binding>>> {
        let (source, state) = (exchange_id(broker, who, vhost, &self.source)?, broker.state());
        let inbound = match self.destination_type {
            DestinationType::Queue => &state.queues[&queue_id(broker, who, vhost, &self.destination)?].inbound,
            DestinationType::Exchange => &state.exchanges[&exchange_id(broker, who, vhost, &self.destination)?].inbound,
        };
        Ok(inbound.iter().filter(|binding| binding.source == source).cloned().collect())
    }
}

fn properties_key(routing_key: &[u8], arguments: &TableBuf) -> String {
    let key = percent_encode(routing_key, ESCAPED).to_string().replace("%20", "+");
    match (routing_key, arguments.as_table().as_bytes()) {
        ([], []) => "~".into(),
        (_, []) => key,
        (_, arguments) => format!("{key}~{}", BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(arguments)[..9])),
    }
}

/// Clients put the key in a path with or without escaping it once more, so both forms must match.
fn is_key(own: &str, given: &str) -> bool {
    own == given || percent_decode_str(own).eq(given.bytes())
}

fn has_key(binding: &Binding, given: &str) -> bool {
    is_key(&properties_key(&binding.routing_key, &binding.arguments), given)
}

/// Every queue is bound to the default exchange by its name.
fn default_binding(vhost: &str, queue: &str) -> BindingView {
    BindingView {
        source: String::new(),
        vhost: vhost.into(),
        destination: queue.into(),
        destination_type: DestinationType::Queue,
        routing_key: queue.into(),
        arguments: Value::Object(Default::default()),
        properties_key: properties_key(queue.as_bytes(), &TableBuf::default()),
    }
}

enum End {
    Queue(Arc<QueueDefinition>),
    Exchange(Arc<ExchangeDefinition>),
}

struct BindingRow(Arc<Binding>, Arc<VhostDefinition>, Arc<ExchangeDefinition>, End);

impl BindingRow {
    fn copy(broker: &Broker, binding: Arc<Binding>, rows: &mut Vec<Self>) -> Option<()> {
        let state = broker.state();
        let source = state.exchanges.get(&binding.source)?.definition.clone();
        let destination = match binding.destination {
            Destination::Queue(id) => End::Queue(state.queues.get(&id)?.definition.clone()),
            Destination::Exchange(id) => End::Exchange(state.exchanges.get(&id)?.definition.clone()),
        };
        rows.push(Self(binding, state.vhosts.get(&source.vhost)?.definition.clone(), source, destination));
        Some(())
    }

    fn view(&self) -> BindingView {
        let Self(binding, vhost, source, destination) = self;
        let (destination, destination_type) = match destination {
            End::Queue(queue) => (queue.name.clone(), DestinationType::Queue),
            End::Exchange(exchange) => (exchange.name.clone(), DestinationType::Exchange),
        };
        BindingView {
            source: source.name.clone(),
            vhost: vhost.name.clone(),
            destination,
            destination_type,
            routing_key: json::text(&binding.routing_key),
            arguments: json::from_table(binding.arguments.as_table()),
            properties_key: properties_key(&binding.routing_key, &binding.arguments),
        }
    }
}

impl Management {
    async fn binding_views(&self, bindings: Vec<Arc<Binding>>) -> Result<Vec<BindingView>> {
        let mut views: Vec<_> = self.gather(bindings, BindingRow::copy).await?.iter().map(BindingRow::view).collect();
        views.sort_by(|a, b| (&a.vhost, &a.source, &a.destination).cmp(&(&b.vhost, &b.source, &b.destination)));
        Ok(views)
    }

    async fn default_bindings(&self, who: &Identity, vhost: Option<&str>) -> Result<Vec<BindingView>> {
        let queues = self.queue_rows(who, vhost).await?;
        let mut names: Vec<_> = queues.iter().map(Row::names).collect();
        names.sort_unstable();
        Ok(names.into_iter().map(|(vhost, queue)| default_binding(vhost, queue)).collect())
    }

    /// Those that somebody has made, which leaves out the default exchange's.
    pub async fn explicit_bindings(&self, who: &Identity, vhost: Option<&str>) -> Result<Vec<BindingView>> {
        let vhost = vhost.map(String::from);
        let ids = self.read(who, Role::Management, move |broker, who| exchange_ids(broker, who, vhost.as_deref()));
        let sets = self.gather(ids.await?, |broker, id, sets| {
            broker.state().exchanges.get(&id).map(|exchange| sets.push(exchange.bindings.clone()))
        });
        let bindings = sets.await?.iter().flat_map(|set| set.iter().cloned()).collect();
        self.binding_views(bindings).await
    }

    pub async fn bindings(&self, who: &Identity, vhost: Option<&str>) -> Result<Vec<BindingView>> {
        let mut all = self.default_bindings(who, vhost).await?;
        all.extend(self.explicit_bindings(who, vhost).await?);
        Ok(all)
    }

    /// An end that is missing has none. Only a queue that is asked about by itself must exist.
    pub async fn bindings_of(&self, who: &Identity, vhost: &str, filter: BindingFilter) -> Result<Vec<BindingView>> {
        let mut all = match &filter {
            BindingFilter::FromExchange(name) if wire_name(name).is_empty() => {
                self.default_bindings(who, Some(vhost)).await?
            }
            BindingFilter::ToQueue(name) => vec![default_binding(vhost, name)],
            BindingFilter::Between(BindingEnds { source, destination, destination_type: DestinationType::Queue })
                if wire_name(source).is_empty() =>
            {
                vec![default_binding(vhost, destination)]
            }
            _ => Vec::new(),
        };
        own!(vhost);
        let is_of_queue = matches!(filter, BindingFilter::ToQueue(_));
        let bindings = self.read(who, Role::Management, move |broker, who| {
            let exchange = |name| exchange_id(broker, who, &vhost, name).map(|id| &broker.state().exchanges[&id]);
            let set = match &filter {
                BindingFilter::FromExchange(name) => &*exchange(name)?.bindings,
                BindingFilter::ToExchange(name) => &exchange(name)?.inbound,
                BindingFilter::ToQueue(name) => &broker.state().queues[&queue_id(broker, who, &vhost, name)?].inbound,
                BindingFilter::Between(ends) => return ends.bindings(broker, who, &vhost),
            };
            Ok(set.iter().cloned().collect())
        });
        match bindings.await {
            Err(Error::Missing(_)) if !is_of_queue => all.clear(),
            bindings => all.extend(self.binding_views(bindings?).await?),
        }
        Ok(all)
    }

    pub async fn binding(&self, who: &Identity, vhost: &str, ends: BindingEnds, key: &str) -> Result<BindingView> {
        let all = self.bindings_of(who, vhost, BindingFilter::Between(ends)).await?;
        all.into_iter().find(|it| is_key(&it.properties_key, key)).ok_or_else(|| Error::missing("binding", key))
    }

    /// Gives the binding's `properties_key`.
    pub async fn bind(&self, who: &Identity, vhost: &str, ends: BindingEnds, new: NewBinding) -> Result<String> {
        own!(vhost);
        let arguments = json::to_table("arguments", &new.arguments)?;
        self.write(who, Role::Management, move |broker, who| {
            let request = ends.request(new.routing_key.as_bytes(), &arguments);
            let (binding, _) = broker.bind(&who.caller(broker, &vhost)?, request)?;
            Ok(properties_key(&binding.routing_key, &binding.arguments))
        })
        .await
    }

    pub async fn unbind(&self, who: &Identity, vhost: &str, ends: BindingEnds, properties_key: &str) -> Result<()> {
        own!(vhost, properties_key);
        let candidates = {
            let (vhost, ends) = (vhost.clone(), ends.clone());
            self.read(who, Role::Management, move |broker, who| ends.bindings(broker, who, &vhost)).await?
        };
        let binding = candidates.into_iter().find(|binding| has_key(binding, &properties_key));
        let binding = binding.ok_or_else(|| Error::missing("binding", &properties_key))?;
        self.write(who, Role::Management, move |broker, who| {
            let request = ends.request(&binding.routing_key, &binding.arguments);
            found(broker.unbind(&who.caller(broker, &vhost)?, request)?, "binding", &properties_key)
        })
        .await
    }
}
