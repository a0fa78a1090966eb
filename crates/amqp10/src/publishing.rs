//! What a client sends on a link: joining its frames, publishing it, and the outcome.

use duemq_core::publishing::{self, Publication, Published};
use duemq_core::{Caller, Core, Error, RefusalKind, durability, shown};
use duemq_fields::{Properties, TableBuf};
use duemq_sections::{Address, Item, Sections, Text};
use duemq_session::Context;
use duemq_wire10::{Disposition, Frame, RECEIVER, Rejected, SETTLED, State, Transfer, UNSETTLED};

use crate::attaching::check_exchange;
use crate::connection::Connection;
use crate::deferred::Deferred;
use crate::fault::{Fault, Halt, Result, Scope, fail, fault};
use crate::link::{Link, LinkRole, Node, Partial};
use crate::management::{self, ReplyTo};
use crate::session::Session;
use crate::transfers::{LinkFlow, Transfers};

/// A sender's credit. It is renewed behind the outcomes so far, and so only once those are on disk.
const CREDIT: u32 = 1 << 16;
/// A connection keeps buffers of this size for the properties of the next message.
const KEPT_BYTES: usize = 4 << 10;

/// Room for building the properties that a message is stored with.
#[derive(Default)]
pub(crate) struct Scratch {
    headers: TableBuf,
    digits: Vec<u8>,
    properties: Vec<u8>,
}

impl Scratch {
    #[inline(always)]
    fn publication<'s>(&'s mut self, sections: &Sections<'s>, to: &'s Address) -> (Publication<'s>, Properties<'s>) {
        let (parsed, (exchange, routing_key)) = (sections.stored(&mut self.headers, &mut self.digits), to.route());
        self.properties.clear();
        parsed.write(&mut self.properties);
        let (properties, body) = (&self.properties, sections.body);
        (Publication { exchange, routing_key, properties, body, mandatory: false }, parsed)
    }
}

/// What a connection's sessions share for taking in messages.
pub(crate) struct Intake<'a> {
    pub scratch: &'a mut Scratch,
    pub deferred: &'a mut Deferred,
    pub caller: &'a Caller,
}

/// A whole message.
#[derive(Clone, Copy)]
pub(crate) struct Received<'a> {
    pub delivery_id: u32,
    pub is_settled: bool,
    pub bytes: &'a [u8],
}

/// Gives a management request that has to wait for the check of a token.
#[inline(always)]
pub(crate) fn transfer(
    session: &mut Session,
    intake: &mut Intake,
    context: &mut Context,
    transfer: &Transfer,
    payload: &[u8],
) -> Result<Option<Box<ReplyTo>>> {
    let handle = transfer.handle;
    let result = match session.links.get_mut(&handle) {
        Some(Link { node: Node::Detached, .. }) => Ok(None),
        Some(link) if link.role == LinkRole::Incoming => match admit(link, context, transfer, payload) {
            Ok(first) if link.partial.is_none() && !transfer.more && transfer.aborted != Some(true) => {
                accept(session, intake, context, handle, first)
            }
            Ok(part) => add_part(session, intake, context, transfer, part),
            Err(halt) => Err(halt),
        },
        _ => fail!(Session, "session:unattached-handle", "no link that the client sends on has the handle {handle}"),
    };
    if !matches!(result, Err(Halt::Wait(_) | Halt::Throttle)) {
        session.transfers.count_incoming(&mut context.writer);
    }
    result
}

/// Checks one frame of a message.
#[inline(always)]
fn admit<'a>(link: &Link, context: &Context, transfer: &Transfer, bytes: &'a [u8]) -> Result<Received<'a>> {
    let (partial, most) = (link.partial.as_deref(), link.max_message_size);
    let is_welcome = match context.is_disk_full() {
        true => partial.is_some() || context.has_pending_to_spare(bytes.len() as u64),
        false => (partial.is_some() && transfer.more) || context.may_publish(),
    };
    if !is_welcome && !matches!(link.node, Node::Requests) {
        return Err(Halt::Throttle);
    }
    let size = (partial.map_or(0, |it| it.bytes.len()) + bytes.len()) as u64;
    if size > most {
        fail!(Session, "link:message-size-exceeded", "message size {size} is larger than configured max size {most}");
    }
    if transfer.resume == Some(true) || transfer.state.is_some() {
        fail!(Link, "not-implemented", "DueMQ has neither transactions nor resumed deliveries over AMQP 1.0");
    }
    let delivery_id = match (partial.map(|it| it.delivery_id), transfer.delivery_id) {
        (Some(first), Some(own)) if first != own => {
            fail!(Link, "invalid-field", "delivery-id {own} differs from the {first} of the message's first transfer")
        }
        (Some(id), _) | (None, Some(id)) => id,
        (None, None) => fail!(Link, "invalid-field", "the first transfer of a message needs a delivery-id"),
    };
    let is_settled = transfer.settled == Some(true) || partial.is_some_and(|it| it.is_settled);
    let is_last = !transfer.more && transfer.aborted != Some(true);
    if is_last && link.snd_settle_mode == if is_settled { UNSETTLED } else { SETTLED } {
        fail!(Link, "invalid-field", "a transfer with settled={is_settled} goes against the link's snd-settle-mode");
    }
    Ok(Received { delivery_id, is_settled, bytes })
}

#[inline(never)]
fn add_part(
    session: &mut Session,
    intake: &mut Intake,
    context: &mut Context,
    transfer: &Transfer,
    part: Received,
) -> Result<Option<Box<ReplyTo>>> {
    let handle = transfer.handle;
    if transfer.more {
        context.check_pending(part.bytes.len() as u64)?;
    }
    let link = session.links.get_mut(&handle).expect("the link was found");
    let mut partial = link.partial.take().unwrap_or_default();
    let before = partial.bytes.len();
    (partial.delivery_id, partial.is_settled) = (part.delivery_id, part.is_settled);
    partial.bytes.extend_from_slice(part.bytes);
    let (result, is_kept) = if transfer.aborted == Some(true) {
        count_delivery(&mut session.transfers, context, handle, link);
        (Ok(None), false)
    } else if transfer.more {
        (Ok(None), true)
    } else {
        let result = accept(session, intake, context, handle, Received { bytes: &partial.bytes, ..part });
        // The last frame is passed in again.
        partial.bytes.truncate(before);
        let waits = matches!(result, Err(Halt::Wait(_)));
        (result, waits)
    };
    let Partial { bytes, pending_bytes, .. } = &mut *partial;
    context.set_pending(pending_bytes, if is_kept { bytes.capacity() as u64 } else { 0 });
    session.links.get_mut(&handle).expect("the link was found").partial = is_kept.then_some(partial);
    result
}

#[inline]
fn accept(
    session: &mut Session,
    Intake { scratch, deferred, caller }: &mut Intake,
    context: &mut Context,
    handle: u32,
    message: Received,
) -> Result<Option<Box<ReplyTo>>> {
    let place = session.place(handle);
    let (mut link, mut renewal) = (session.links.get_mut(&handle).expect("the link was found"), None);
    let outcome = if let Node::Requests = link.node {
        renewal = management::handle(session, context, caller, handle, message.bytes)?;
        link = session.links.get_mut(&handle).expect("the link was found");
        Ok(Published::Accepted)
    } else {
        match Sections::parse(message.bytes) {
            Ok(_) if context.is_disk_full() => {
                deferred.add(context, place, link, message);
                link.count_delivery();
                return Ok(None);
            }
            Ok(ref sections) => publish(link.node.address(), scratch, context, caller, sections, message.is_settled),
            Err(error) => return Err(Fault::of(Scope::Link, error).into()),
        }
    };
    if !matches!(outcome, Err(Halt::Wait(_))) {
        count_delivery(&mut session.transfers, context, handle, link);
    }
    let (id, is_relay) = ((!message.is_settled).then_some(message.delivery_id), matches!(link.node, Node::Relay));
    answer(session, context, id, is_relay, outcome).map(|()| renewal)
}

/// Tells the sender what has become of a delivery. One that was sent settled has no `id`.
#[inline(always)]
pub(crate) fn answer(
    session: &mut Session,
    context: &mut Context,
    id: Option<u32>,
    is_relay: bool,
    outcome: Result<Published>,
) -> Result {
    // There is no other way to tell the sender of a settled message than to end the link.
    let Some(id) = id else { return outcome.map(drop) };
    match outcome {
        Ok(Published::Accepted) => note_accepted(session, context, id),
        Ok(Published::Unroutable) => settle(session, context, (id, id), State::Released),
        Ok(Published::Rejected) => {
            let why = fault!(Link, "resource-limit-exceeded", "a queue that the message was routed to is full");
            settle(session, context, (id, id), State::Rejected(Rejected { error: why.error() }));
        }
        Err(Halt::Failed(why)) if why.scope == Scope::Link => {
            let is_about_message = why.condition == "amqp:precondition-failed";
            if why.condition == "amqp:unauthorized-access" {
                return Err(Halt::Failed(why));
            } else if !is_relay && !is_about_message {
                settle(session, context, (id, id), State::Released);
                return Err(Halt::Failed(why));
            }
            settle(session, context, (id, id), State::Rejected(Rejected { error: why.error() }));
        }
        Err(halt) => return Err(halt),
    }
    Ok(())
}

fn relayed_to<'a>(sections: &Sections<'a>) -> Result<Address<'a>> {
    let Some(Text(to)) = sections.properties.to else {
        fail!(Link, "precondition-failed", "a message on a link without a target needs the property 'to'");
    };
    Address::parse(to).ok_or_else(|| fault!(Link, "precondition-failed", "bad 'to' address '{}'", shown(to)).into())
}

/// Without an `address`, the message's own counts.
#[inline(always)]
pub(crate) fn publish(
    address: Option<&Address>,
    scratch: &mut Scratch,
    context: &mut Context,
    caller: &Caller,
    sections: &Sections,
    is_settled: bool,
) -> Result<Published> {
    let relayed;
    let address = match address {
        Some(address) => address,
        None => {
            relayed = relayed_to(sections)?;
            &relayed
        }
    };
    let is_list_of_keys = |keys: Item| keys.is_list() && keys.items().all(|key| key.as_text().is_some());
    if !sections.annotations.get("x-cc").is_none_or(is_list_of_keys) {
        fail!(Link, "invalid-field", "the annotation x-cc must be a list of strings");
    }
    let (publication, properties) = scratch.publication(sections, address);
    // An unsettled message that reaches nothing is released, which is what `mandatory` asks for.
    let (publication, routed) =
        (Publication { mandatory: !is_settled, ..publication }, context.core.statistics().routed);
    let outcome = match publishing::publish_parsed(context.core, caller, publication, properties) {
        Ok(outcome) => outcome,
        Err(error) => return Err(explain(context.core, caller, publication.exchange, &properties, error)),
    };
    let (routed, counts) = (context.core.statistics().routed - routed, context.counts());
    counts.published_for_confirm += u64::from(!is_settled);
    counts.confirmed += u64::from(!is_settled && outcome == Published::Accepted);
    counts.links.count_publish(sections.body.len(), routed, !is_settled, outcome);
    Ok(outcome)
}

/// Tells the refusals apart that end only the link in RabbitMQ.
#[cold]
fn explain(core: &Core, caller: &Caller, exchange: &[u8], properties: &Properties, error: Error) -> Halt {
    match &error {
        Error::Refused(refusal) if refusal.kind == RefusalKind::Forbidden => {
            check_exchange(core, caller, exchange).err()
        }
        Error::Refused(_) => (properties.user_id)
            .and_then(|claimed| core.access(caller).check_user_id(claimed).err())
            .map(|refusal| fault!(Link, "unauthorized-access", "{refusal}").into()),
        Error::Wait(_) => None,
    }
    .unwrap_or_else(|| Halt::of(error))
}

#[inline]
fn count_delivery(transfers: &mut Transfers, context: &mut Context, handle: u32, link: &mut Link) {
    link.count_delivery();
    if link.credit <= CREDIT / 2 {
        grant_credit(transfers, context, handle, link);
    }
}

/// On a nearly full disk a publisher gets none, so that its connection can still be read for its consumers.
pub(crate) fn grant_credit(transfers: &mut Transfers, context: &mut Context, handle: u32, link: &mut Link) {
    let credit = if context.is_disk_full() && link.is_publisher() { 0 } else { CREDIT };
    link.credit = credit;
    let flow = LinkFlow { handle, delivery_count: link.delivery_count, credit, available: None, drain: false };
    transfers.send_flow(&mut context.writer, Some(flow));
}

/// For when the disk has become nearly full, or has room again.
pub(crate) fn review_credit(Session { links, transfers, .. }: &mut Session, context: &mut Context) {
    for (handle, link) in links.iter_mut().filter(|(_, link)| link.is_publisher()) {
        grant_credit(transfers, context, *handle, link);
    }
}

/// Outcomes are gathered, to be sent as one range for each read from the connection.
#[inline]
fn note_accepted(session: &mut Session, context: &mut Context, id: u32) {
    match &mut session.accepted {
        Some((_, last)) if last.checked_add(1) == Some(id) => *last = id,
        _ => {
            confirm(session, context);
            session.accepted = Some((id, id));
        }
    }
}

pub(crate) fn confirm(session: &mut Session, context: &mut Context) {
    if let Some(range) = session.accepted.take() {
        settle(session, context, range, State::Accepted);
    }
}

/// Any outcome waits for the disk: a cancel that is released says that another one won.
fn settle(session: &mut Session, context: &mut Context, (first, last): (u32, u32), state: State) {
    confirm(session, context);
    let last = Some(last).filter(|last| *last != first);
    let disposition = Disposition { role: RECEIVER, first, last, settled: true, state: Some(state) };
    session.transfers.say(&mut context.writer, durability::of_publishes(context.core), disposition);
}

/// To be called after each read from the connection.
pub(crate) fn finish_read(connection: &mut Connection, context: &mut Context) {
    if connection.scratch.properties.capacity() > KEPT_BYTES {
        connection.scratch = Scratch::default();
    }
    while let Some(number) = connection.unconfirmed.pop() {
        if let Some(session) = connection.sessions.get_mut(&number) {
            confirm(session, context);
        }
    }
}

/// Starts the reads of the messages in `input`, which begins with the frame that waits.
#[cold]
pub(crate) fn look_ahead(connection: &mut Connection, context: &mut Context, caller: &Caller, input: &[u8], at: usize) {
    let Connection { look_ahead, sessions, scratch, frame_max, .. } = connection;
    look_ahead.go_on(context, input, at, |core, unseen| {
        let frame = Frame::parse(unseen, *frame_max).ok()??;
        let mut prefetch = || {
            let (_, fields, payload) = Item::split_described(frame.body).ok().filter(|it| it.0 == Transfer::CODE)?;
            let link = sessions.get(&frame.channel)?.links.get(&Transfer::read(fields).ok()?.handle)?;
            let sections = Sections::parse(payload).ok()?;
            let address = match &link.node {
                Node::Address(address) => address,
                _ => &relayed_to(&sections).ok()?,
            };
            Some(publishing::prefetch(core, caller, scratch.publication(&sections, address).0))
        };
        Some((prefetch() == Some(true), frame.wire_len))
    });
}
