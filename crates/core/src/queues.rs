//! Declaring, finding, pausing, purging and deleting queues.

use std::sync::Arc;

use duemq_fields::{Table, Value};
use duemq_state::{Definition, Moment, QueueDefinition, QueueId, QueueKind, Record, Vhost};
use duemq_store::Cold;

use crate::access::{Caller, Resource, Right};
use crate::arguments::{argument, check_queue_arguments, check_same, check_same_queue_arguments};
use crate::core::Core;
use crate::error::{Error, Refusal, Result, Wait, optional, quoted, refusal, refuse, shown};
use crate::live_queues::LiveQueue;
use crate::work::Budget;
use crate::{consuming, deadlines, delivery, exchanges, expiry, limits, topology};

const GENERATED: &str = "amq.gen-";

#[derive(Clone, Copy, Debug)]
pub struct QueueRequest<'a> {
    /// The broker chooses one if this is empty.
    pub name: &'a [u8],
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Table<'a>,
}

impl QueueRequest<'_> {
    /// Checks the request by itself, or against the queue that has its name, and gives the queue's kind.
    pub fn check(&self, vhost: &str, default_kind: QueueKind, existing: Option<&QueueDefinition>) -> Result<QueueKind> {
        let subject = || Resource::Queue(self.name).describe(vhost);
        let unfit_flag =
            [(!self.durable, "non-durable"), (self.exclusive, "exclusive-owner"), (self.auto_delete, "auto-delete")]
                .into_iter()
                .find_map(|(set, name)| set.then_some(name));
        let unfit_flag = unfit_flag.or(self.name.is_empty().then_some("server-named"));
        // RabbitMQ writes "undefined" into exported definitions.
        let asked =
            argument(self.arguments, "queue-type").filter(|it| !matches!(it, Value::Void | Value::Text(b"undefined")));
        let kind = match (asked, unfit_flag) {
            (None, None) => default_kind,
            (None | Some(Value::Text(b"classic")), _) => QueueKind::Classic,
            (Some(Value::Text(b"quorum")), None) => QueueKind::Quorum,
            (Some(Value::Text(b"quorum")), Some(flag)) => {
                refuse!(
                    Invalid,
                    "invalid property '{flag}' for {}: a quorum queue is named, durable, shared and not auto-delete",
                    subject()
                )
            }
            (Some(other), _) => refuse!(
                Invalid,
                "invalid arg 'x-queue-type' for {}: DueMQ has classic and quorum queues, and no {}",
                subject(),
                quoted(other)
            ),
        };
        let Some(current) = existing else {
            if Resource::Queue(self.name).checked_name()?.starts_with("amq.") {
                refuse!(Forbidden, "queue name '{}' contains reserved prefix 'amq.*'", shown(self.name));
            }
            return check_queue_arguments(self.arguments, kind, &subject).map(|()| kind);
        };
        for (name, received, current) in [
            ("durable", Value::Bool(self.durable), Value::Bool(current.durable)),
            ("auto_delete", Value::Bool(self.auto_delete), Value::Bool(current.auto_delete)),
            ("x-queue-type", Value::Text(kind.name().as_bytes()), Value::Text(current.kind.name().as_bytes())),
        ] {
            check_same(name, Some(received), Some(current), &subject)?;
        }
        check_same_queue_arguments(self.arguments, current.arguments.as_table(), &subject).map(|()| kind)
    }
}

/// Finds a queue that no other connection owns.
#[inline]
pub fn find(core: &Core, caller: &Caller, name: &[u8]) -> Result<QueueId> {
    let access = core.access(caller);
    let Some(&id) = access.vhost()?.queues.get(name) else {
        refuse!(NotFound, "no {}", access.describe(Resource::Queue(name)));
    };
    match core.queue(id).and_then(|queue| queue.owner) {
        Some(owner) if Some(owner) != caller.connection && caller.user.is_some() => Err(locked(core, caller, name)),
        _ => Ok(id),
    }
}

fn locked(core: &Core, caller: &Caller, queue: &[u8]) -> Refusal {
    refusal!(
        Locked,
        "cannot obtain exclusive access to locked {}. Another connection owns it, or it was declared with another exclusive flag",
        core.access(caller).describe(Resource::Queue(queue))
    )
}

/// Finds a queue that the caller may read.
pub fn readable(core: &Core, caller: &Caller, name: &[u8]) -> Result<QueueId> {
    core.access(caller).authorize(Right::Read, Resource::Queue(name))?;
    find(core, caller, name)
}

/// Gives the queue, and whether it is new.
pub fn declare(core: &mut Core, caller: &Caller, request: QueueRequest) -> Result<(QueueId, bool)> {
    declare_if(core, caller, request, GENERATED, limits::check_queue)
}

/// Like [`declare`], for an import that has judged all its queues together against the vhost's limit.
pub fn import(core: &mut Core, caller: &Caller, request: QueueRequest) -> Result<(QueueId, bool)> {
    declare_if(core, caller, request, GENERATED, |_, _, _| Ok(()))
}

/// An exclusive queue for a link, which is to [`delete_temporary`] it when it ends.
pub fn declare_temporary(core: &mut Core, caller: &Caller) -> Result<QueueId> {
    let request =
        QueueRequest { name: b"", durable: true, exclusive: true, auto_delete: false, arguments: Table::EMPTY };
    declare_if(core, caller, request, "amq.dyn-", limits::check_queue).map(|(id, _)| id)
}

/// It may be gone already.
pub fn delete_temporary(core: &mut Core, id: QueueId) {
    if core.queue(id).is_some() {
        retire(core, id);
    }
}

/// `prefix` starts the name, if the broker is to choose it.
fn declare_if(
    core: &mut Core,
    caller: &Caller,
    request: QueueRequest,
    prefix: &str,
    has_room: fn(&Core, &Vhost, &[u8]) -> Result<()>,
) -> Result<(QueueId, bool)> {
    let generated = request.name.is_empty().then(|| core.generate_name(prefix));
    let (name, access) = (generated.as_ref().map_or(request.name, String::as_bytes), core.access(caller));
    access.authorize(Right::Configure, Resource::Queue(name))?;
    let existing = optional(find(core, caller, name))?.map(|id| &*core.catalog().queues()[&id].definition);
    if existing.is_some_and(|queue| queue.exclusive != request.exclusive) {
        return Err(locked(core, caller, name));
    }
    let vhost = &access.vhost()?.definition;
    let kind = request.check(&vhost.name, vhost.default_queue_kind, existing)?;
    if let Some(id) = existing.map(|queue| queue.id) {
        core.statistics.queues_declared += 1;
        touch(core, id);
        return Ok((id, false));
    }
    if let Some(Value::Text(target)) = argument(request.arguments, "dead-letter-exchange") {
        access.authorize(Right::Read, Resource::Queue(name))?;
        access.authorize(Right::Write, Resource::Exchange(target))?;
    }
    has_room(core, access.vhost()?, name)?;
    let owner = caller.connection.filter(|_| request.exclusive);
    let definition = QueueDefinition {
        id: QueueId(topology::next_id(core)),
        vhost: caller.vhost,
        name: Resource::Queue(name).checked_name()?.to_owned(),
        kind,
        durable: request.durable,
        exclusive: owner.is_some(),
        auto_delete: request.auto_delete,
        arguments: request.arguments.into(),
        is_paused: false,
    };
    let id = create(core, definition);
    if let Some(owner) = owner {
        core.queues.get(id).owner = Some(owner);
        core.clients.get(owner).exclusive_queues.insert(id);
    }
    Ok((id, true))
}

pub(crate) fn create(core: &mut Core, definition: QueueDefinition) -> QueueId {
    let (id, is_durable) = (definition.id, definition.survives_restart());
    topology::define(core, Definition::Queue(Arc::new(definition)), is_durable);
    core.statistics.queues_declared += 1;
    core.statistics.queues_created += 1;
    renew_lease(core, id);
    id
}

/// Renews the queue's lease, and brings its counts up to date.
pub fn touch(core: &mut Core, id: QueueId) {
    renew_lease(core, id);
    catch_up(core, id);
}

pub(crate) fn renew_lease(core: &mut Core, id: QueueId) {
    let (queue, now) = (core.queues.get(id), core.clock.now());
    queue.last_used = now;
    if let Some(lease) = queue.settings.expires {
        deadlines::wake_queue_by(core, id, now.after(lease));
    }
}

/// Does now what the end of the turn would do, so that a client sees the queue as it should be. Gives the read that
/// an expiry still waits for.
pub(crate) fn catch_up(core: &mut Core, id: QueueId) -> Option<Cold> {
    let (now, queue) = (core.clock.now(), core.queues.get(id));
    let (sends_on, may_expire) =
        (queue.settings.dead_lettering.is_some(), queue.wake <= now || queue.wake == Moment::NEVER);
    let mut waits = None;
    if may_expire && core.timers_may_run() {
        // What fell due before the start stays in order.
        let other = core.timers.earliest_beside(id).filter(|moment| sends_on && *moment < core.timers.started);
        waits = expiry::expire(core, id, other.unwrap_or(now), &mut Moment::default(), &mut Budget::generous()).err();
    }
    if core.queues.get(id).is_ready() {
        delivery::serve(core, id, &mut Budget::generous());
    }
    waits
}

/// Like [`catch_up`], for an operation that also needs the deliveries of a closed connection to be back.
pub(crate) fn bring_up_to_date(core: &mut Core, id: QueueId) -> Result<Option<Cold>, Wait> {
    if core.queues.get(id).returning > 0 { Err(core.returning.wait()) } else { Ok(catch_up(core, id)) }
}

/// Pauses or resumes a queue. Returns whether that is a change.
pub fn set_paused(core: &mut Core, caller: &Caller, name: &[u8], is_paused: bool) -> Result<bool> {
    core.access(caller).authorize(Right::Configure, Resource::Queue(name))?;
    let queue = find(core, caller, name)?;
    let LiveQueue { definition, survives_restart, .. } = core.queues.get(queue);
    let (is_change, is_durable) = (definition.is_paused != is_paused, *survives_restart);
    if is_change {
        topology::change(core, Record::PauseQueue { queue, is_paused }, is_durable);
        core.queues.mark_ready(queue);
    }
    Ok(is_change)
}

/// What has expired or was turned away is dead-lettered first, also if it has to be read or takes several turns.
fn prepare_to_empty(core: &mut Core, id: QueueId) -> Result<(), Wait> {
    if let Some(cold) = bring_up_to_date(core, id)? {
        return Err(cold.into());
    }
    expiry::await_overdue(core, id, &mut Budget::generous())?;
    expiry::await_dead_letters(core, id)
}

/// Gives the number of messages that it removed: all that no consumer has, stuck dead letters included.
pub fn purge(core: &mut Core, caller: &Caller, name: &[u8]) -> Result<u64, Error> {
    let queue = readable(core, caller, name)?;
    prepare_to_empty(core, queue)?;
    let (count, is_durable) = (core.state.backlog(queue).waiting_count(), core.queues.get(queue).survives_restart);
    // It goes through the deliveries that stay.
    core.work += core.state.backlog(queue).unsettled_count() / 16;
    topology::change(core, Record::PurgeQueue { queue }, is_durable);
    Ok(count)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct DeleteOnly {
    pub if_unused: bool,
    pub if_empty: bool,
}

/// Gives the number of messages that a purge would have removed, or `None` if there was no such queue.
pub fn delete(core: &mut Core, caller: &Caller, name: &[u8], only: DeleteOnly) -> Result<Option<u64>, Error> {
    core.access(caller).authorize(Right::Configure, Resource::Queue(name))?;
    let Some(id) = optional(find(core, caller, name))? else { return Ok(None) };
    prepare_to_empty(core, id)?;
    let count = core.state.backlog(id).waiting_count();
    if only.if_unused && !core.queues.get(id).consumers.is_empty() {
        refuse!(Invalid, "{} in use", core.access(caller).describe(Resource::Queue(name)));
    }
    if only.if_empty && count > 0 {
        refuse!(Invalid, "{} not empty", core.access(caller).describe(Resource::Queue(name)));
    }
    remove(core, id);
    Ok(Some(count))
}

/// Deletes a queue whose user is gone, which cannot wait. The dead letters that this turn has caused are sent first.
pub(crate) fn retire(core: &mut Core, id: QueueId) {
    if core.queues.get(id).settings.dead_lettering.is_some() {
        delivery::serve(core, id, &mut Budget::generous());
        let _ = expiry::await_dead_letters(core, id);
    }
    remove(core, id);
}

pub(crate) fn remove(core: &mut Core, id: QueueId) {
    consuming::dismiss_all(core, id);
    crate::connections::tell_watchers(core, id);
    if let Some(owner) = core.queues.get(id).owner {
        core.clients.get(owner).exclusive_queues.remove(&id);
    }
    let queue = &core.catalog().queues()[&id];
    let (definition, sources): (_, Vec<_>) =
        (queue.definition.clone(), queue.inbound.iter().map(|it| it.source).collect());
    let is_durable = definition.survives_restart();
    topology::remove(core, Definition::Queue(definition), is_durable);
    core.statistics.queues_deleted += 1;
    exchanges::remove_if_unused(core, sources);
}
