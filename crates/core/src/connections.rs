//! What a protocol tells the core about a connection, and how it takes what the core has for it.

use std::net::IpAddr;
use std::sync::Arc;

use duemq_state::{Editor, Message, Name, QueueId, User, Vhost, VhostId};
use duemq_store::BatchIndex;

use crate::access::{Caller, Resource, Right};
use crate::clients::{Client, ConnectionId, Notice, Requester, Sink};
use crate::core::Core;
use crate::error::{Refusal, Result, refusal, refuse, shown};
use crate::principal::Principal;
use crate::{consuming, limits, queues};

/// A requester with this much unread gets no more replies.
const MOST_UNREAD_BYTES: usize = 32 << 20;

/// Whether a user may log in from this address, given the right password.
pub fn may_log_in_from(core: &Core, user: &str, address: IpAddr) -> bool {
    address.to_canonical().is_loopback() || !core.config.loopback_users.iter().any(|name| name == user)
}

/// The stored user of this name, unless only tokens let anybody in.
pub fn user_to_log_in<'c>(core: &'c Core, name: &str) -> Option<&'c Arc<User>> {
    core.catalog().users().get(name).filter(|_| core.config.logins.admits_stored_users)
}

fn check_entry(who: &Principal, vhost: &Vhost) -> Result<()> {
    let Some(user) = who.name().filter(|_| !who.enters(vhost)) else { return Ok(()) };
    let vhost = shown(vhost.definition.name.as_bytes());
    refuse!(Forbidden, "access to vhost '{vhost}' refused for user '{}'", shown(user.as_bytes()))
}

/// Lets a connection that has logged in enter a vhost.
pub fn open(core: &mut Core, id: ConnectionId, who: &Principal, vhost: &[u8]) -> Result<Caller> {
    let Some(found) = str::from_utf8(vhost).ok().and_then(|name| core.catalog().vhost_named(name)) else {
        refuse!(NotFound, "vhost {} not found", shown(vhost));
    };
    check_entry(who, found)?;
    limits::check_connection(core, found, who.name().map(|name| &**name))?;
    let vhost = found.definition.id;
    core.usage.add_connection(vhost, who.name());
    core.clients.all.insert(id, Box::new(Client::new(vhost, who.clone())));
    Ok(Caller::of_connection(vhost, who, id))
}

/// Gives an open connection the permissions of its user's new token. Consumers that those do not allow end.
pub fn renew(core: &mut Core, id: ConnectionId, who: &Principal) -> Result<Caller> {
    let Some(client) = core.clients.all.get(&id) else { refuse!(Invalid, "the connection is not open") };
    if client.who.name() != who.name() {
        refuse!(Forbidden, "the token is for another user");
    }
    let caller = Caller::of_connection(client.vhost, who, id);
    check_entry(who, core.access(&caller).vhost()?)?;
    core.clients.get(id).who = who.clone();
    review_consumers(core, id);
    Ok(caller)
}

/// Counts a channel against the limit of the connection's user.
pub fn open_channel(core: &mut Core, id: ConnectionId) -> Result<()> {
    let Some(user) = core.clients.get(id).who.name().cloned() else { return Ok(()) };
    limits::check_channel(core, &user)?;
    core.usage.add_channel(&user);
    core.clients.get(id).channels += 1;
    Ok(())
}

pub fn close_channel(core: &mut Core, id: ConnectionId) {
    let client = core.clients.get(id);
    if let Some(user) = client.who.name() {
        client.channels -= 1;
        core.usage.remove_channels(user, 1);
    }
}

/// Ends all its consumers, so that none is handed what another gives back.
pub fn stop_consuming(core: &mut Core, id: ConnectionId) {
    while let Some(consumer) = core.clients.get(id).consumers.last().copied() {
        consuming::unsubscribe(core, consumer);
    }
}

/// Deletes its exclusive queues and forgets it. It must have given back all that it had.
pub fn close(core: &mut Core, id: ConnectionId) {
    // The newest first, as an exchange's index looks for them.
    while let Some(queue) = core.clients.get(id).exclusive_queues.pop_last() {
        queues::retire(core, queue);
    }
    let client = core.clients.all.remove(&id).expect("the connection is open");
    assert!(client.consumers.is_empty(), "a connection ends its consumers before it closes");
    core.clients.unsent -= client.unsent;
    if let Some(user) = client.who.name() {
        core.usage.remove_channels(user, client.channels);
    }
    core.usage.remove_connection(client.vhost, client.who.name().map(|name| &**name));
}

/// Whether all connections together use no more than an eighth of their budget for output.
#[inline]
pub fn have_little_unsent(core: &Core) -> bool {
    core.clients.unsent <= core.clients.output_budget / 8
}

/// The next connection for which [`drain`] may have something.
#[inline]
pub fn poll_notified(core: &mut Core) -> Option<ConnectionId> {
    core.clients.notified.pop_front()
}

/// Hands over all that the core has for a connection, in order. A protocol does that before each of its own answers.
#[inline]
pub fn drain(core: &mut Core, id: ConnectionId, sink: &mut impl Sink) {
    let Some(client) = core.clients.all.get_mut(&id).filter(|client| !client.outbox.is_empty()) else { return };
    let count = client.outbox.len();
    for notice in client.outbox.drain(..) {
        match notice {
            Notice::Deliver { group, delivery, acknowledges } => sink.deliver(group, delivery, acknowledges),
            Notice::Reply { group, stored, after } => sink.reply(group, stored, after),
            Notice::Cancelled { group, consumer } => sink.cancelled(group, consumer),
            Notice::Revoked { group, reason } => sink.revoked(group, reason),
            Notice::Evicted { reason } => sink.evicted(reason),
            Notice::TimeoutsChanged => sink.timeouts_changed(),
            Notice::Drained { group, available } => sink.drained(group, available),
            Notice::QueueDeleted { group } => sink.queue_deleted(group),
        }
    }
    client.outbox_bytes = 0;
    // Of many connections, few are busy at a time.
    if core.clients.all.len() > 64 || count < core.clients.get(id).outbox.capacity() / 64 {
        core.clients.get(id).outbox.shrink_to(16);
    }
}

/// How much one connection may have to send before it gets no more deliveries.
#[inline]
pub fn output_limit(core: &Core) -> usize {
    core.clients.output_limit()
}

/// Says how many bytes the protocol has for the connection's socket.
#[inline]
pub fn set_unsent(core: &mut Core, id: ConnectionId, bytes: usize) {
    let Some(client) = core.clients.all.get_mut(&id) else { return };
    let unsent = client.outbox_bytes + bytes;
    core.clients.unsent = core.clients.unsent + unsent - std::mem::replace(&mut client.unsent, unsent);
    if !client.stalled.is_empty() && unsent < core.clients.output_limit() {
        let stalled = std::mem::take(&mut core.clients.get(id).stalled);
        consuming::resume_rivals(core, stalled);
    }
}

/// Has a group of the connection told when the queue is deleted. It must [`unwatch`] before the connection closes.
pub fn watch(core: &mut Core, queue: QueueId, connection: ConnectionId, group: u32) {
    core.clients.watchers.insert((queue, connection, group));
}

pub fn unwatch(core: &mut Core, queue: QueueId, connection: ConnectionId, group: u32) {
    core.clients.watchers.remove(&(queue, connection, group));
}

pub(crate) fn tell_watchers(core: &mut Core, queue: QueueId) {
    let all = (queue, ConnectionId(0), 0)..=(queue, ConnectionId(u64::MAX), u32::MAX);
    for (_, connection, group) in core.clients.watchers.extract_if(all, |_| true).collect::<Vec<_>>() {
        core.clients.notify(connection, Notice::QueueDeleted { group }, 0);
    }
}

/// Gives a new address for direct replies, which go to a group of the connection, with no queue and at most once.
pub fn start_replies(core: &mut Core, connection: ConnectionId, group: u32) -> Name {
    let address: Name = core.generate_name("amq.rabbitmq.reply-to.").into_bytes().into();
    core.clients.requesters.insert(address.clone(), Requester { connection, group });
    address
}

pub fn stop_replies(core: &mut Core, address: &[u8]) {
    core.clients.requesters.remove(address);
}

pub fn is_reply_address(core: &Core, caller: &Caller, name: &[u8]) -> bool {
    core.clients.requester(caller.vhost, name).is_some()
}

pub(crate) fn reply(core: &mut Core, Requester { connection, group }: Requester, message: &Message, after: BatchIndex) {
    // Once all connections together are far past their budget, a requester gets no more than a consumer would.
    let is_crowded = core.clients.unsent >= 5 * core.clients.output_budget;
    let limit = if is_crowded { core.clients.output_limit() } else { MOST_UNREAD_BYTES };
    if core.clients.get(connection).unsent < limit {
        let stored = core.arena.store(&message.without_bcc(&mut Editor::default()));
        let bytes = stored.len();
        core.clients.notify(connection, Notice::Reply { group, stored, after }, bytes);
        core.statistics.delivered.consumed[0] += 1;
    }
}

fn chosen(core: &mut Core, which: impl Fn(&Client) -> bool) -> Vec<ConnectionId> {
    core.charge(core.clients.all.len() / 32);
    core.clients.all.iter().filter(|(_, client)| which(client)).map(|(id, _)| *id).collect()
}

fn evict(core: &mut Core, id: ConnectionId, reason: &Refusal) {
    stop_consuming(core, id);
    core.clients.notify(id, Notice::Evicted { reason: reason.clone() }, 0);
}

pub(crate) fn evict_from(core: &mut Core, vhost: VhostId, reason: &Refusal) {
    chosen(core, |client| client.vhost == vhost).into_iter().for_each(|id| evict(core, id, reason));
}

/// Publishes are checked one by one, but connections and consumers were checked only when they began.
pub(crate) fn revoke_from(core: &mut Core, user: &str) {
    for id in chosen(core, |client| matches!(&client.who, Principal::User(name) if **name == *user)) {
        let client = &core.clients.all[&id];
        if core.catalog().vhosts().get(&client.vhost).is_some_and(|vhost| client.who.enters(vhost)) {
            review_consumers(core, id);
        } else {
            let reason = refusal!(Forced, "user '{}' is deleted or has lost access to the vhost", user.escape_debug());
            evict(core, id, &reason);
        }
    }
}

/// Ends those whose queue the connection may no longer read.
fn review_consumers(core: &mut Core, id: ConnectionId) {
    let client = &core.clients.all[&id];
    let caller = Caller::of(client.vhost, &client.who);
    let refused = client.consumers.iter().filter_map(|id| {
        let consumer = &core.clients.consumers[id];
        let queue = Resource::Queue(core.catalog().queues()[&consumer.queue].definition.name.as_bytes());
        Some((*id, consumer.group, core.access(&caller).authorize(Right::Read, queue).err()?))
    });
    for (consumer, group, reason) in refused.collect::<Vec<_>>() {
        consuming::unsubscribe(core, consumer);
        core.clients.notify(id, Notice::Revoked { group, reason }, 0);
    }
}

pub(crate) fn announce_new_timeouts(core: &mut Core, vhost: VhostId) {
    for id in chosen(core, |client| client.vhost == vhost) {
        core.clients.notify(id, Notice::TimeoutsChanged, 0);
    }
}

/// Starts noting the deadlines that a connection's publishes create.
#[inline]
pub fn begin_read(core: &mut Core) {
    core.pacing.begin(&core.clock, core.statistics.published);
}

/// To be called after that read, with the time set again. Says until when the connection is to pause.
#[inline]
pub fn end_read(core: &mut Core) -> Option<duemq_state::Moment> {
    core.pacing.end(&core.clock, core.statistics.published, core.clients.all.len())
}
