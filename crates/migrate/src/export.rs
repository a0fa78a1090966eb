//! RabbitMQ's definitions, completed with what its export leaves out.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;

use crate::entry::{Listing, listing, object, place};
use crate::management::Management;

const QUEUE_COLUMNS: &str = "type,exclusive,policy,operator_policy,effective_policy_definition";
/// A queue reports every 5 seconds, and the reports are collected every 5.
const STATISTICS_AGE: Duration = Duration::from_secs(11);
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Export {
    pub definitions: Value,
    /// Each with its type and, if RabbitMQ shows them, the policies that apply to it.
    pub queues: Listing,
    /// Until then, `queues` can show policies as they were before the definitions were read.
    stale_until: Instant,
}

impl Export {
    pub fn read(from: &Management) -> Result<Self> {
        let mut definitions = from.get("definitions", None)?;
        let mut queues = from.queues(QUEUE_COLUMNS, &["disable_stats"])?;
        // Only recent versions show a queue's policies without going by their statistics.
        let is_present = queues.values().all(|queue| queue.get("effective_policy_definition").is_some());
        if !is_present {
            queues.extend(from.queues(QUEUE_COLUMNS, &[])?);
        }
        let stale_until = Instant::now() + if is_present { Duration::ZERO } else { STATISTICS_AGE };
        let vhosts = listing(from.get("vhosts", Some("name,description,tags,default_queue_type"))?);
        for vhost in section(&mut definitions, "vhosts") {
            let listed = vhosts.get(&place(vhost)).unwrap_or(&Value::Null);
            complete_vhost(vhost, listed, from.default_queue_type());
        }
        for queue in section(&mut definitions, "queues") {
            complete_queue(queue, queues.get(&place(queue)).unwrap_or(&Value::Null));
        }
        Ok(Self { definitions, queues, stale_until })
    }

    /// Reads the queues again until they are as `expected`, or can no longer be out of date.
    pub fn refresh_until(&mut self, from: &Management, expected: impl Fn(&Self) -> bool) -> Result<()> {
        while Instant::now() < self.stale_until && !expected(self) {
            std::thread::sleep(REFRESH_INTERVAL);
            self.queues = from.queues(QUEUE_COLUMNS, &[])?;
        }
        Ok(())
    }
}

fn section<'v>(definitions: &'v mut Value, name: &str) -> impl Iterator<Item = &'v mut Value> {
    definitions.get_mut(name).and_then(Value::as_array_mut).into_iter().flatten().filter(|entry| entry.is_object())
}

/// The first that names a type. RabbitMQ writes "undefined" for none.
fn first_type<'v>(candidates: impl IntoIterator<Item = &'v Value>) -> Value {
    let named = candidates.into_iter().filter_map(Value::as_str).find(|kind| !matches!(*kind, "" | "undefined"));
    named.unwrap_or("classic").into()
}

/// Before 3.13, an export has only a vhost's name.
fn complete_vhost(vhost: &mut Value, listed: &Value, node_default: &Value) {
    const FIELD: &str = "default_queue_type";
    let kind = first_type([&listed[FIELD], &vhost["metadata"][FIELD], &vhost[FIELD], node_default]);
    let mut metadata = object(vhost["metadata"].take());
    for field in ["description", "tags"].into_iter().filter(|field| !listed[field].is_null()) {
        metadata.entry(field).or_insert_with(|| listed[field].clone());
    }
    metadata.insert(FIELD.into(), kind);
    vhost["metadata"] = metadata.into();
}

/// A queue that is older than its vhost's default type has no argument to say that it is classic.
fn complete_queue(queue: &mut Value, listed: &Value) {
    let kind = first_type([&listed["type"], &queue["arguments"]["x-queue-type"], &queue["type"]]);
    let mut arguments = object(queue["arguments"].take());
    arguments.insert("x-queue-type".into(), kind);
    queue["arguments"] = arguments.into();
}
