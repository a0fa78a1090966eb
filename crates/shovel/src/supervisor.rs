//! Keeps one task running for each shovel that is defined.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use duemq_engine::{Handle, Stopped};
use duemq_management::Component;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use crate::definition::{Definition, hide_passwords, relocate};
use crate::requests::{Creator, Key, ListShovels, Wanted};
use crate::shovel::Shovel;

const REVIEW_INTERVAL: Duration = Duration::from_millis(250);

struct Task {
    shovel: Arc<Shovel>,
    creator: Creator,
    ended: JoinHandle<()>,
}

/// The shovels of a broker.
#[derive(Clone)]
pub struct Shovels {
    handle: Handle,
    /// `None` once they are stopped.
    tasks: Arc<Mutex<Option<BTreeMap<Key, Task>>>>,
}

impl Shovels {
    /// Runs the shovels that are defined, now and later, until [`Self::stop`].
    pub fn start(handle: Handle) -> Self {
        let shovels = Self { handle, tasks: Arc::new(Mutex::new(Some(BTreeMap::new()))) };
        let own = shovels.clone();
        tokio::spawn(async move {
            while own.review().await.is_ok() {
                tokio::time::sleep(REVIEW_INTERVAL).await;
            }
        });
        shovels
    }

    /// Lets each shovel finish the messages on their way, so that none is sent twice.
    pub async fn stop(&self) {
        end(self.tasks.lock().await.take().unwrap_or_default().into_values().collect()).await;
    }

    /// Brings the tasks up to date, and gives their shovels by vhost and name.
    pub(crate) async fn review(&self) -> Result<Vec<Arc<Shovel>>, Stopped> {
        let mut guard = self.tasks.lock().await;
        let tasks = guard.as_mut().ok_or(Stopped)?;
        // A node of a cluster answers only while it leads, and only then does it run shovels.
        let wanted = self.handle.query(ListShovels).await.unwrap_or_default();
        let is_outdated = |key: &Key, task: &mut Task| {
            let is_same =
                |it: &Wanted| Arc::ptr_eq(&it.parameter, &task.shovel.parameter) && it.creator == task.creator;
            *task.shovel.stop.borrow() || !wanted.get(key).is_some_and(is_same)
        };
        end(tasks.extract_if(.., is_outdated).map(|(_, task)| task).collect()).await;
        for (key, Wanted { parameter, creator }) in wanted {
            // A definition is checked before it is stored.
            if !tasks.contains_key(&key)
                && let Ok(shovel) = Shovel::new(self.handle.clone(), key.0.clone(), parameter).map(Arc::new)
            {
                tasks.insert(key, Task { ended: tokio::spawn(shovel.clone().run()), shovel, creator });
            }
        }
        Ok(tasks.values().map(|task| task.shovel.clone()).collect())
    }
}

impl Component for Shovels {
    fn check(&self, value: &Value) -> Result<(), String> {
        Definition::parse(&value.to_string()).map(drop).map_err(|error| format!("invalid shovel: {error:#}"))
    }

    fn objection(&self, vhost: &str, value: &Value) -> Option<String> {
        Definition::parse(&value.to_string()).ok()?.objection(vhost)
    }

    fn relocate(&self, value: &mut Value, from: &str, to: &str) -> Result<(), String> {
        relocate(value, from, to).map_err(|error| format!("{error:#}"))
    }

    fn vhosts_used(&self, value: &Value) -> Vec<String> {
        Definition::parse(&value.to_string()).map(Definition::local_vhosts).unwrap_or_default()
    }

    fn hide_secrets(&self, value: &mut Value) {
        hide_passwords(value);
    }
}

async fn end(tasks: Vec<Task>) {
    tasks.iter().for_each(|task| _ = task.shovel.stop.send_replace(true));
    for task in tasks {
        // A panic has printed its message.
        let _ = task.ended.await;
    }
}
