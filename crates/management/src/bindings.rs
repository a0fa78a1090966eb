//! Bindings: list, bind and unbind.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use duemq_broker::Broker;
use duemq_core::bindings::BindingRequest;
use duemq_core::{Binding, Destination, ExchangeDefinition, ExchangeId, QueueDefinition, Resource, VhostDefinition};
use duemq_fields::TableBuf;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::error::found;
use crate::exchanges::{ListExchanges, wire_name};
use crate::slices::{Copied, copy_rows};
use crate::{Attempt, Deed, Error, Identity, Management, Result, Row, Scope, UserCommand, UserQuery, json, queues};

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
    fn deed(&self, action: &'static str, routing_key: &[u8]) -> Deed {
        Deed::new(action, format!("{} -> {} ({})", self.source, self.destination, String::from_utf8_lossy(routing_key)))
    }

    pub(crate) fn request<'a>(&'a self, routing_key: &'a [u8], arguments: &'a TableBuf) -> BindingRequest<'a> {
        let destination = match self.destination_type {
            DestinationType::Queue => Resource::Queue(self.destination.as_bytes()),
            DestinationType::Exchange => Resource::Exchange(wire_name(&self.destination)),
        };
        BindingRequest { source: wire_name(&self.source), destination, routing_key, arguments: arguments.as_table() }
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

struct BindingRow {
    binding: Arc<Binding>,
    vhost: Arc<VhostDefinition>,
    source: Arc<ExchangeDefinition>,
    destination: End,
}

impl Copied for BindingRow {
    type Key = Arc<Binding>;

    fn copy(broker: &Broker, binding: Arc<Binding>, rows: &mut Vec<Self>) -> Option<()> {
        let catalog = broker.core().catalog();
        let source = catalog.exchanges().get(&binding.source)?.definition.clone();
        let destination = match binding.destination {
            Destination::Queue(id) => End::Queue(catalog.queues().get(&id)?.definition.clone()),
            Destination::Exchange(id) => End::Exchange(catalog.exchanges().get(&id)?.definition.clone()),
        };
        rows.push(Self {
            binding,
            vhost: catalog.vhosts().get(&source.vhost)?.definition.clone(),
            source,
            destination,
        });
        Some(())
    }
}

impl BindingRow {
    fn view(&self) -> BindingView {
        let Self { binding, vhost, source, destination } = self;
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

/// The bindings of one end. Those that start at an exchange can be many, so the catalog shares their set.
enum BindingSet {
    Outbound(Arc<BTreeSet<Arc<Binding>>>),
    Inbound(Vec<Arc<Binding>>),
}

impl BindingSet {
    fn into_vec(self) -> Vec<Arc<Binding>> {
        match self {
            Self::Outbound(set) => set.iter().cloned().collect(),
            Self::Inbound(list) => list,
        }
    }
}

impl Copied for BindingSet {
    type Key = ExchangeId;

    fn copy(broker: &Broker, id: ExchangeId, rows: &mut Vec<Self>) -> Option<()> {
        broker.core().catalog().exchanges().get(&id).map(|it| rows.push(Self::Outbound(it.bindings.clone())))
    }
}

struct FindBindings(BindingFilter);

impl UserQuery for FindBindings {
    type Answer = BindingSet;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<BindingSet> {
        let core = broker.core();
        let (source, inbound) = match &self.0 {
            BindingFilter::FromExchange(name) => {
                return Ok(BindingSet::Outbound(scope.exchange(core, name)?.bindings.clone()));
            }
            BindingFilter::ToExchange(name) => (None, &scope.exchange(core, name)?.inbound),
            BindingFilter::ToQueue(name) => (None, &scope.queue(core, name)?.inbound),
            BindingFilter::Between(BindingEnds { source, destination, destination_type }) => {
                let source = Some(scope.exchange(core, source)?.definition.id);
                match destination_type {
                    DestinationType::Queue => (source, &scope.queue(core, destination)?.inbound),
                    DestinationType::Exchange => (source, &scope.exchange(core, destination)?.inbound),
                }
            }
        };
        Ok(BindingSet::Inbound(inbound.iter().filter(|it| source.is_none_or(|id| it.source == id)).cloned().collect()))
    }
}

async fn views(ops: &Management, vhost: Option<&str>, bindings: Vec<Arc<Binding>>) -> Result<Vec<BindingView>> {
    let mut views: Vec<_> = copy_rows(ops, vhost, bindings).await?.iter().map(BindingRow::view).collect();
    views.sort_by(|a, b| (&a.vhost, &a.source, &a.destination).cmp(&(&b.vhost, &b.source, &b.destination)));
    Ok(views)
}

async fn default_bindings(ops: &Management, who: &Identity, vhost: Option<&str>) -> Result<Vec<BindingView>> {
    let queues = queues::rows(ops, who, vhost).await?;
    let mut names: Vec<_> = queues.iter().map(Row::names).collect();
    names.sort_unstable();
    Ok(names.into_iter().map(|(vhost, queue)| default_binding(vhost, queue)).collect())
}

/// Those that somebody has made, which leaves out the default exchange's.
pub async fn list_explicit(ops: &Management, who: &Identity, vhost: Option<&str>) -> Result<Vec<BindingView>> {
    let sets = copy_rows(ops, vhost, ops.query(who, vhost, ListExchanges).await?).await?;
    views(ops, vhost, sets.into_iter().flat_map(BindingSet::into_vec).collect()).await
}

pub async fn list(ops: &Management, who: &Identity, vhost: Option<&str>) -> Result<Vec<BindingView>> {
    let mut all = default_bindings(ops, who, vhost).await?;
    all.extend(list_explicit(ops, who, vhost).await?);
    Ok(all)
}

/// An end that is missing has none. Only a queue that is asked about by itself must exist.
pub async fn list_of(ops: &Management, who: &Identity, vhost: &str, filter: BindingFilter) -> Result<Vec<BindingView>> {
    let mut all = match &filter {
        BindingFilter::FromExchange(name) if wire_name(name).is_empty() => {
            default_bindings(ops, who, Some(vhost)).await?
        }
        BindingFilter::ToQueue(name) => vec![default_binding(vhost, name)],
        BindingFilter::Between(BindingEnds { source, destination, destination_type: DestinationType::Queue })
            if wire_name(source).is_empty() =>
        {
            vec![default_binding(vhost, destination)]
        }
        _ => Vec::new(),
    };
    let is_of_queue = matches!(filter, BindingFilter::ToQueue(_));
    match ops.query(who, Some(vhost), FindBindings(filter)).await {
        Err(Error::Missing(_)) if !is_of_queue => all.clear(),
        set => all.extend(views(ops, Some(vhost), set?.into_vec()).await?),
    }
    Ok(all)
}

pub async fn get(ops: &Management, who: &Identity, vhost: &str, ends: BindingEnds, key: &str) -> Result<BindingView> {
    let all = list_of(ops, who, vhost, BindingFilter::Between(ends)).await?;
    all.into_iter().find(|it| is_key(&it.properties_key, key)).ok_or_else(|| Error::missing("binding", key))
}

struct Bind {
    ends: BindingEnds,
    routing_key: String,
    arguments: TableBuf,
}

impl UserCommand for Bind {
    type Outcome = Arc<Binding>;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<Arc<Binding>> {
        let (caller, request) =
            (scope.caller(broker.core())?, self.ends.request(self.routing_key.as_bytes(), &self.arguments));
        Ok(duemq_core::bindings::bind(broker.core_mut(), &caller, request)?.0)
    }

    fn deed(&self, _: &Arc<Binding>, _: &Scope) -> Option<Deed> {
        Some(self.ends.deed("added a binding", self.routing_key.as_bytes()))
    }
}

/// Gives the binding's `properties_key`.
pub async fn bind(ops: &Management, who: &Identity, vhost: &str, ends: BindingEnds, new: NewBinding) -> Result<String> {
    let arguments = json::to_table("arguments", &new.arguments)?;
    let binding = ops.command(who, Some(vhost), Bind { ends, routing_key: new.routing_key, arguments }).await?;
    Ok(properties_key(&binding.routing_key, &binding.arguments))
}

struct Unbind {
    ends: BindingEnds,
    binding: Arc<Binding>,
}

impl UserCommand for Unbind {
    type Outcome = bool;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        let (caller, request) =
            (scope.caller(broker.core())?, self.ends.request(&self.binding.routing_key, &self.binding.arguments));
        Ok(duemq_core::bindings::unbind(broker.core_mut(), &caller, request)?)
    }

    fn deed(&self, was_there: &bool, _: &Scope) -> Option<Deed> {
        was_there.then(|| self.ends.deed("removed a binding", &self.binding.routing_key))
    }
}

pub async fn unbind(ops: &Management, who: &Identity, vhost: &str, ends: BindingEnds, key: &str) -> Result<()> {
    let candidates = ops.query(who, Some(vhost), FindBindings(BindingFilter::Between(ends.clone()))).await?;
    let binding = candidates.into_vec().into_iter().find(|binding| has_key(binding, key));
    let binding = binding.ok_or_else(|| Error::missing("binding", key))?;
    found(ops.command(who, Some(vhost), Unbind { ends, binding }).await?, "binding", key)
}
