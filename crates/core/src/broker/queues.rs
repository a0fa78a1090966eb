//! Declaring, purging and deleting queues.

use std::sync::Arc;

use duemq_wire::{ReplyCode, Table, Value};

use super::agenda::{Budget, Sleeper};
use super::{Access, Broker, Caller, Resource};
use crate::arguments::{argument, check_queue_arguments, check_same, check_same_queue_arguments};
use crate::definition::{Definition, QueueDefinition, QueueKind};
use crate::ids::QueueId;
use crate::record::Record;
use crate::refusal::{Result, quoted, refuse, shown};
use crate::time::Moment;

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
                    PreconditionFailed,
                    "invalid property '{flag}' for {}: a quorum queue is named, durable, shared and not auto-delete",
                    subject()
                )
            }
            (Some(other), _) => refuse!(
                PreconditionFailed,
                "invalid arg 'x-queue-type' for {}: DueMQ has classic and quorum queues, and no {}",
                subject(),
                quoted(other)
            ),
        };
        let Some(current) = existing else {
            if Resource::Queue(self.name).checked_name()?.starts_with("amq.") {
                refuse!(AccessRefused, "queue name '{}' contains reserved prefix 'amq.*'", shown(self.name));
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

/// Turns "not found" into `None`.
pub(super) fn optional<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(refusal) if refusal.code == ReplyCode::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl Broker {
    /// Gives the queue, and whether it is new.
    pub fn declare_queue(&mut self, caller: &Caller, request: QueueRequest) -> Result<(QueueId, bool)> {
        let generated = request.name.is_empty().then(|| self.generate_name("amq.gen-"));
        let name = generated.as_ref().map_or(request.name, String::as_bytes);
        self.authorize(caller, Access::Configure, Resource::Queue(name))?;
        let existing = optional(self.find_queue(caller, name))?.map(|id| &*self.state.queues[&id].definition);
        if existing.is_some_and(|queue| queue.exclusive != request.exclusive) {
            return Err(self.locked(caller, name));
        }
        let vhost = &self.vhost_of(caller)?.definition;
        let kind = request.check(&vhost.name, vhost.default_queue_kind, existing)?;
        if let Some(id) = existing.map(|queue| queue.id) {
            self.statistics.queues_declared += 1;
            self.use_queue(id);
            return Ok((id, false));
        }
        if let Some(Value::Text(target)) = argument(request.arguments, "dead-letter-exchange") {
            self.authorize(caller, Access::Read, Resource::Queue(name))?;
            self.authorize(caller, Access::Write, Resource::Exchange(target))?;
        }
        let owner = caller.connection.filter(|_| request.exclusive);
        let id = self.create_queue(QueueDefinition {
            id: QueueId(self.next_id()),
            vhost: caller.vhost,
            name: Resource::Queue(name).checked_name()?.to_owned(),
            kind,
            durable: request.durable,
            exclusive: owner.is_some(),
            auto_delete: request.auto_delete,
            arguments: request.arguments.into(),
        });
        if let Some(owner) = owner {
            self.state.queue(id).owner = Some(owner);
            self.sessions.connection(owner).exclusive_queues.insert(id);
        }
        Ok((id, true))
    }

    pub(super) fn create_queue(&mut self, definition: QueueDefinition) -> QueueId {
        let (id, durable) = (definition.id, definition.survives_restart());
        self.change(Record::Define(Definition::Queue(Arc::new(definition))), durable);
        self.statistics.queues_declared += 1;
        self.statistics.queues_created += 1;
        self.renew_lease(id);
        id
    }

    /// Renews the queue's lease, and brings its counts up to date.
    pub fn use_queue(&mut self, id: QueueId) {
        self.renew_lease(id);
        self.catch_up(id);
    }

    pub(super) fn renew_lease(&mut self, id: QueueId) {
        let queue = self.state.queue(id);
        queue.last_used = self.clock.now();
        self.agenda.no_later_than(
            Sleeper::Queue(id),
            &mut queue.wake,
            queue.settings.expires.map_or(Moment::NEVER, |lease| queue.last_used.after(lease)),
        );
    }

    /// Does now what the end of the turn would do, so that a client sees the queue as it should be.
    pub(crate) fn catch_up(&mut self, id: QueueId) {
        if self.state.queue(id).wake <= self.clock.now() && self.timers_may_run() {
            self.expire(id, self.catch_up_until(id), &mut Budget::generous());
        }
        if self.state.queue(id).listed > 0 {
            self.serve(id, &mut Budget::generous());
        }
    }

    /// Gives the number of messages that it removed: all that no consumer has, stuck dead letters included.
    pub fn purge_queue(&mut self, caller: &Caller, name: &[u8]) -> Result<u64> {
        let id = self.readable_queue(caller, name)?;
        self.catch_up(id);
        let queue = self.state.queue(id);
        let (count, durable) = (queue.backlog.waiting_count(), queue.definition.survives_restart());
        self.change(Record::PurgeQueue(id), durable);
        Ok(count)
    }

    /// Removes the messages that browsing shows, and gives their number.
    pub fn discard_ready(&mut self, caller: &Caller, name: &[u8]) -> Result<u64> {
        let id = self.readable_queue(caller, name)?;
        self.catch_up(id);
        let count = self.state.queue(id).backlog.counts().ready.messages;
        self.commit(Record::DiscardReady(id));
        Ok(count)
    }

    /// Gives the number of messages that a purge would have removed, or `None` if there was no such queue.
    pub fn delete_queue(
        &mut self,
        caller: &Caller,
        name: &[u8],
        if_unused: bool,
        if_empty: bool,
    ) -> Result<Option<u64>> {
        self.authorize(caller, Access::Configure, Resource::Queue(name))?;
        let Some(id) = optional(self.find_queue(caller, name))? else { return Ok(None) };
        self.catch_up(id);
        let queue = &self.state.queues[&id];
        let count = queue.backlog.waiting_count();
        if if_unused && !queue.audience.is_empty() {
            refuse!(PreconditionFailed, "{} in use", self.describe(caller, Resource::Queue(name)));
        }
        if if_empty && count > 0 {
            refuse!(PreconditionFailed, "{} not empty", self.describe(caller, Resource::Queue(name)));
        }
        self.remove_queue(id);
        Ok(Some(count))
    }

    pub(crate) fn remove_queue(&mut self, id: QueueId) {
        let queue = self.state.queue(id);
        self.agenda.set(Sleeper::Queue(id), &mut queue.wake, Moment::NEVER);
        let (definition, owner, audience) =
            (queue.definition.clone(), queue.owner, std::mem::take(&mut queue.audience));
        let sources: Vec<_> = queue.inbound.iter().map(|binding| binding.source).collect();
        audience.consumers().for_each(|consumer| self.dismiss_consumer(consumer));
        if let Some(owner) = owner {
            self.sessions.connection(owner).exclusive_queues.remove(&id);
        }
        let durable = definition.survives_restart();
        self.change(Record::Remove(Definition::Queue(definition)), durable);
        self.statistics.queues_deleted += 1;
        self.remove_if_unused(sources);
    }
}
