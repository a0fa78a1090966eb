//! The value that carries the operations, and their ways to the broker's thread.

use std::any::Any;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};
use std::vec;

use duemq_auth::Passwords;
use duemq_core::{Broker, DiskState};
use duemq_engine::Handle;
use serde_json::Value;

use crate::rates::Sampler;
use crate::{ClusterAdmin, Error, Identity, Result, Role};

/// Rows that one visit to the broker's thread copies.
const SLICE_ROWS: usize = 1000;
/// Objects whose counts one visit adds up.
const SLICE_SUMMANDS: usize = 4000;
/// How long a publish waits for the log to catch up.
const PUBLISH_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Listener {
    /// In RabbitMQ's words: `amqp`, `amqp/ssl`, `http` or `https`.
    pub protocol: &'static str,
    pub address: SocketAddr,
    /// When its certificate ends, in epoch seconds. A reload changes it.
    pub certificate_ends: Option<Arc<AtomicU64>>,
}

/// What gives a meaning to the parameters of one component.
pub trait Component: Any + Send + Sync {
    /// The error says what is wrong with the value.
    fn check(&self, value: &Value) -> std::result::Result<(), String>;

    /// The vhosts that a checked value enters with the permissions of whoever sets it.
    fn vhosts_used(&self, value: &Value) -> Vec<String>;

    /// Takes the passwords out of a value that is about to be shown. An export of definitions keeps them.
    fn hide_secrets(&self, value: &mut Value);
}

#[derive(Clone, Default)]
pub struct Settings {
    /// Such as `duemq@host`, or in a cluster its [`crate::member_name`].
    pub node: String,
    pub listeners: Vec<Listener>,
    pub data_dir: PathBuf,
    /// Host names that are as good as `localhost`.
    pub allowed_hosts: Vec<String>,
    /// `None` on a single node.
    pub cluster: Option<Arc<dyn ClusterAdmin>>,
    pub components: BTreeMap<&'static str, Arc<dyn Component>>,
}

#[derive(Clone)]
pub struct Management {
    pub(crate) handle: Handle,
    pub(crate) passwords: Arc<Passwords>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) sampler: Arc<Sampler>,
    pub(crate) started: Instant,
}

impl Management {
    /// Also starts the task that samples rates, which ends with the broker.
    pub fn start(handle: Handle, passwords: Arc<Passwords>, settings: Settings) -> Self {
        let (settings, sampler) = (Arc::new(settings), Arc::default());
        let management = Self { handle, passwords, settings, sampler, started: Instant::now() };
        let sampling = management.clone();
        tokio::spawn(async move {
            // In a cluster there are samples only while this node leads.
            while sampling.keep_sampling().await.is_err() && sampling.settings.cluster.is_some() {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        });
        management
    }

    pub fn node_name(&self) -> &str {
        &self.settings.node
    }

    /// One of the components in the settings, as its own type.
    pub fn component<T: Component>(&self, name: &str) -> Option<&T> {
        (&**self.settings.components.get(name)? as &dyn Any).downcast_ref()
    }

    /// Runs `work` on the broker's thread with the identity as it is then, if that has the role.
    pub async fn read<T: Send + 'static>(
        &self,
        who: &Identity,
        role: Role,
        work: impl FnOnce(&mut Broker, &Identity) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.handle.read(authorized(who.clone(), role, work)).await?
    }

    /// Like [`Self::read`], for what a node says about itself whether it leads its cluster or not.
    pub(crate) async fn inspect<T: Send + 'static>(
        &self,
        who: &Identity,
        role: Role,
        work: impl FnOnce(&Broker) -> T + Send + 'static,
    ) -> Result<T> {
        let who = who.clone();
        self.handle.inspect(move |broker| who.current(broker, role).map(|_| work(broker))).await?
    }

    /// Like [`Self::read`], and returns once the changes are on disk.
    pub async fn write<T: Send + 'static>(
        &self,
        who: &Identity,
        role: Role,
        work: impl FnOnce(&mut Broker, &Identity) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.handle.write(authorized(who.clone(), role, work)).await?
    }

    /// Copies the rows for these keys a slice at a time, so that timers run in between.
    pub(crate) async fn gather<K: Send + 'static, R: Send + 'static>(
        &self,
        keys: Vec<K>,
        copy: fn(&Broker, K, &mut Vec<R>) -> Option<()>,
    ) -> Result<Vec<R>> {
        let rows = Vec::with_capacity(keys.len());
        self.in_slices(keys, rows, move |broker, keys, rows| {
            let end = rows.len() + SLICE_ROWS;
            for key in keys.take(SLICE_ROWS) {
                copy(broker, key, rows);
                if rows.len() >= end {
                    break;
                }
            }
        })
        .await
    }

    /// Like [`Self::gather`], where a key only adds to a total.
    pub(crate) async fn sum<K: Send + 'static, T: Send + 'static>(
        &self,
        keys: Vec<K>,
        total: T,
        add: impl Fn(&Broker, K, &mut T) + Copy + Send + 'static,
    ) -> Result<T> {
        self.in_slices(keys, total, move |broker, keys, total| {
            keys.take(SLICE_SUMMANDS).for_each(|key| add(broker, key, total))
        })
        .await
    }

    /// Visits the broker's thread until `take_some` has taken all keys.
    async fn in_slices<K: Send + 'static, T: Send + 'static>(
        &self,
        keys: Vec<K>,
        mut found: T,
        take_some: impl Fn(&Broker, &mut vec::IntoIter<K>, &mut T) + Copy + Send + 'static,
    ) -> Result<T> {
        let mut keys = keys.into_iter();
        while keys.len() > 0 {
            let visit = move |broker: &mut Broker| {
                take_some(broker, &mut keys, &mut found);
                (keys, found)
            };
            (keys, found) = self.handle.read(visit).await?;
        }
        Ok(found)
    }

    /// Holds a request back as an AMQP publisher would be held back, but not without end.
    pub(crate) async fn wait_for_room(&self) -> Result<()> {
        let start = Instant::now();
        loop {
            let reason = match self.handle.read(|broker| (broker.may_publish(), broker.disk_state())).await? {
                (true, _) => return Ok(()),
                (_, DiskState::Roomy) if start.elapsed() < PUBLISH_PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                    continue;
                }
                (_, DiskState::Roomy) => "the disk cannot keep up; try again later",
                _ => "the disk is nearly full, so publishers are blocked",
            };
            return Err(Error::Unavailable(reason.into()));
        }
    }
}

fn authorized<T>(
    who: Identity,
    role: Role,
    work: impl FnOnce(&mut Broker, &Identity) -> Result<T>,
) -> impl FnOnce(&mut Broker) -> Result<T> {
    move |broker| who.current(broker, role).and_then(|who| work(broker, &who))
}

/// Runs work that takes long or waits for the disk on a thread for such work.
pub(crate) async fn aside<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Unavailable(error.to_string()))?
}
