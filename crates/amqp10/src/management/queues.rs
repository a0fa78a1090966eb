//! Describing, declaring, purging and deleting queues.

use duemq_core::queues::{self, DeleteOnly, QueueRequest};
use duemq_core::{Caller, Core, QueueId, Resource, connections, limits};
use duemq_sections::{Encoder, Item, Text, write_table};

use super::failure;
use super::request::{Fields, Response, Result, check_one_line, check_unreserved, refuse};
use crate::attaching::queue_named;

fn describe(core: &Core, status: u16, id: QueueId) -> Response {
    let queue = core.queue(id).expect("the queue exists");
    let it = &queue.definition;
    Response::with(status, |body| {
        body.map(|map| {
            map.put("name").put(&*it.name).put("vhost").put(&*core.catalog().vhosts()[&it.vhost].definition.name);
            map.put("type").put(it.kind.name()).put("durable").put(it.durable);
            map.put("auto_delete").put(it.auto_delete).put("exclusive").put(it.exclusive);
            write_table(map.put("arguments"), it.arguments.as_table());
            map.put("message_count").put(core.state().backlog(id).counts().ready.messages);
            map.put("consumer_count").put(queue.consumers.len() as u32);
            put_nodes(map, core);
        });
    })
}

/// A cluster is one broker to its clients.
fn put_nodes(map: &mut Encoder, core: &Core) {
    let node = &*core.config().cluster_name;
    map.put("leader").put(node).put("replicas").strings([node.as_bytes()]);
}

/// With this a responder can ask whether the requester is still there.
fn describe_reply_address(core: &Core, vhost: &str, name: &[u8]) -> Response {
    Response::with(200, |body| {
        body.map(|map| {
            map.put("name").put(Text(name)).put("vhost").put(vhost).put("type").put("rabbit_volatile_queue");
            map.put("durable").put(false).put("auto_delete").put(true).put("exclusive").put(true);
            map.put("arguments").map(|_| ()).put("message_count").put(0u64).put("consumer_count").put(1u32);
            put_nodes(map, core);
        });
    })
}

pub(super) fn get(core: &mut Core, caller: &Caller, name: &[u8]) -> Result {
    if let Some(id) = queue_named(core, caller, name) {
        queues::touch(core, id);
        return Ok(describe(core, 200, id));
    }
    let vhost = &core.access(caller).vhost().map_err(|refusal| failure(404, refusal))?.definition.name;
    match connections::is_reply_address(core, caller, name) {
        true => Ok(describe_reply_address(core, vhost, name)),
        false => refuse!(404, "{} not found", Resource::Queue(name).describe(vhost)),
    }
}

pub(super) fn put(core: &mut Core, caller: &Caller, name: &[u8], body: Item) -> Result {
    let fields = Fields::of(body, &["durable", "exclusive", "auto_delete", "arguments"])?;
    if name.is_empty() {
        refuse!(400, "declare queue with empty name not allowed");
    }
    check_unreserved(name)?;
    let arguments = fields.arguments()?;
    let request = QueueRequest {
        name,
        durable: fields.flag("durable", true)?,
        exclusive: fields.flag("exclusive", false)?,
        auto_delete: fields.flag("auto_delete", false)?,
        arguments: arguments.as_table(),
    };
    let (id, is_new) = queues::declare(core, caller, request).map_err(|refusal| {
        let is_full =
            |vhost| queue_named(core, caller, name).is_none() && limits::check_queue(core, vhost, name).is_err();
        failure(if core.access(caller).vhost().is_ok_and(is_full) { 403 } else { 409 }, refusal)
    })?;
    Ok(describe(core, if is_new { 201 } else { 200 }, id))
}

fn message_count(count: u64) -> Response {
    Response::with(200, |body| _ = body.map(|map| _ = map.put("message_count").put(count)))
}

pub(super) fn purge(core: &mut Core, caller: &Caller, name: &[u8]) -> Result {
    queues::purge(core, caller, name).map(message_count).map_err(|error| failure(404, error))
}

pub(super) fn delete(core: &mut Core, caller: &Caller, name: &[u8]) -> Result {
    check_one_line(name)?;
    let count = queues::delete(core, caller, name, DeleteOnly::default()).map_err(|error| failure(400, error))?;
    Ok(message_count(count.unwrap_or(0)))
}
