//! A file of definitions, as RabbitMQ writes it.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::bindings::{BindingEnds, NewBinding};
use crate::error::invalid;
use crate::exchanges::NewExchange;
use crate::parameters::GlobalParameter;
use crate::permissions::{Grant, PermissionView, TopicGrant};
use crate::policies::NewPolicy;
use crate::queues::NewQueue;
use crate::users::NewUser;
use crate::vhosts::NewVhost;
use crate::{Result, json};

/// Enough for half a million queues and bindings.
const MOST_VALUES: usize = 4_000_000;
/// The first so many of [`File::sections`] are about the whole broker.
const GLOBAL_SECTIONS: usize = 5;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct File {
    pub users: Vec<Entry<NewUser>>,
    pub vhosts: Vec<Entry<VhostEntry>>,
    pub permissions: Vec<PermissionView<Grant>>,
    pub topic_permissions: Vec<PermissionView<TopicGrant>>,
    pub global_parameters: Vec<GlobalParameter>,
    pub parameters: Vec<Entry<ParameterEntry>>,
    pub policies: Vec<Entry<NewPolicy>>,
    pub exchanges: Vec<Entry<Durable<NewExchange>>>,
    pub queues: Vec<Entry<Durable<QueueEntry>>>,
    pub bindings: Vec<BindingEntry>,
    /// In the export of one vhost.
    pub original_vhost_name: Option<String>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl File {
    /// Also gives a warning for each section that is not read. Into a vhost, only what belongs in one is.
    pub fn read(bytes: &[u8], is_for_vhost: bool) -> Result<(Self, Vec<String>)> {
        if bytes.trim_ascii().is_empty() {
            invalid!("not_json: the definitions are empty");
        }
        let file: Self = json::parse_within(bytes, MOST_VALUES)?;
        let sections = file.sections();
        let (passed_over, read) = sections.split_at(if is_for_vhost { GLOBAL_SECTIONS } else { 0 });
        let passed_over = passed_over.iter().filter(|(_, entries)| *entries > 0);
        let passed_over = passed_over.map(|(name, _)| format!("section {name:?} does not belong in a vhost"));
        let unknown = file.other.iter().filter(|(name, value)| is_section(name, value));
        let warnings: Vec<_> =
            passed_over.chain(unknown.map(|(name, _)| format!("section {name:?} is unknown"))).collect();
        // The export of an empty vhost is no mistake, and a script that restores every vhost comes across it.
        let is_export = file.other.contains_key("rabbit_version") && is_for_vhost && warnings.is_empty();
        if read.iter().all(|(_, entries)| *entries == 0) && !is_export {
            let names = read.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
            let causes: String = warnings.iter().map(|warning| format!("{warning}; ")).collect();
            invalid!("there is nothing to import: {causes}expected entries under one of {names}");
        }
        Ok((file, warnings.into_iter().map(|warning| format!("{warning}, and is passed over")).collect()))
    }

    /// Each one's name and number of entries.
    fn sections(&self) -> [(&'static str, usize); 10] {
        [
            ("users", self.users.len()),
            ("vhosts", self.vhosts.len()),
            ("permissions", self.permissions.len()),
            ("topic_permissions", self.topic_permissions.len()),
            ("global_parameters", self.global_parameters.len()),
            ("parameters", self.parameters.len()),
            ("policies", self.policies.len()),
            ("exchanges", self.exchanges.len()),
            ("queues", self.queues.len()),
            ("bindings", self.bindings.len()),
        ]
    }
}

/// Whether it has entries, unlike an export's versions and its description of the vhost.
fn is_section(name: &str, value: &Value) -> bool {
    value[0].is_object() || (name != "metadata" && value.as_object().is_some_and(|entries| !entries.is_empty()))
}

#[derive(Deserialize)]
pub(super) struct Entry<T> {
    pub name: String,
    pub vhost: Option<String>,
    #[serde(flatten)]
    pub rest: T,
}

/// In a file, unlike in a request, things are durable unless it says otherwise.
#[derive(Deserialize)]
pub(super) struct Durable<T> {
    #[serde(default = "json::yes", deserialize_with = "json::flag")]
    pub durable: bool,
    #[serde(flatten)]
    pub new: T,
}

#[derive(Deserialize)]
pub(super) struct QueueEntry {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    #[serde(flatten)]
    pub queue: NewQueue,
}

#[derive(Deserialize)]
pub(super) struct VhostEntry {
    pub metadata: Option<NewVhost>,
    #[serde(flatten)]
    pub own: NewVhost,
}

#[derive(Deserialize)]
pub(super) struct ParameterEntry {
    pub component: String,
    pub value: Value,
    pub created_by: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct BindingEntry {
    pub vhost: Option<String>,
    #[serde(flatten)]
    pub ends: BindingEnds,
    #[serde(flatten)]
    pub new: NewBinding,
}
