//! What the operations are told about the node that they run on.

use std::any::Any;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use serde_json::Value;

use crate::ClusterAdmin;

#[derive(Clone, Debug)]
pub struct Listener {
    /// In RabbitMQ's words: `amqp`, `amqp/ssl`, `http`, `https` or `http/prometheus`.
    pub protocol: &'static str,
    pub address: SocketAddr,
    /// When its certificate ends, in epoch seconds. A reload changes it.
    pub certificate_ends: Option<Arc<AtomicU64>>,
}

/// What gives a meaning to the parameters of one component.
pub trait Component: Any + Send + Sync {
    /// The error says what is wrong with the value.
    fn check(&self, value: &Value) -> Result<(), String>;

    /// What makes a checked value a mistake in this vhost. Setting it is refused, and an import warns.
    fn objection(&self, vhost: &str, value: &Value) -> Option<String>;

    /// Makes a checked value from one vhost act on another. The error says why it cannot.
    fn relocate(&self, value: &mut Value, from: &str, to: &str) -> Result<(), String>;

    /// The vhosts that a checked value enters with the permissions of whoever sets it.
    fn vhosts_used(&self, value: &Value) -> Vec<String>;

    /// Takes the passwords out of a value that is about to be shown. An administrator can have them.
    fn hide_secrets(&self, value: &mut Value);
}

#[derive(Clone, Default)]
pub struct Settings {
    /// Such as `duemq@host`, or in a cluster its [`crate::cluster::member_name`].
    pub node: String,
    pub listeners: Vec<Listener>,
    pub data_dir: PathBuf,
    /// Host names that are as good as `localhost`.
    pub allowed_hosts: Vec<String>,
    /// RabbitMQ's plugins whose work is built in, for scripts that check for them.
    pub plugins: &'static [&'static str],
    /// `None` on a single node.
    pub cluster: Option<Arc<dyn ClusterAdmin>>,
    pub components: BTreeMap<&'static str, Arc<dyn Component>>,
}
