//! Attaching links: to addresses, to queues that are made for them, and to the management node.

use duemq_core::consuming::{self, Subscription};
use duemq_core::{Caller, Core, QueueId, Resource, Right, connections, publishing, queues, shown};
use duemq_fields::{TableBuf, Value};
use duemq_sections::{Address, Item, Symbol, Symbols, Text, queue_address};
use duemq_session::Context;
use duemq_store::BatchIndex;
use duemq_wire10::{Attach, Destination, MIXED, RECEIVER, SETTLED, Source, State, Target, UNSETTLED};

use crate::fault::{Fault, Halt, Result, Scope, fail, fault};
use crate::link::{Link, LinkRole, Node, Place};
use crate::publishing::grant_credit;
use crate::session::{HANDLE_MAX, Session, refuse_link};

const MANAGEMENT: &[u8] = b"/management";
/// A definition stays in memory with its arguments. In AMQP 0-9-1 the size of a frame bounds them likewise.
const MOST_REQUEST_BYTES: u64 = 128 << 10;
const TEMPORARY: &str = "temporary-queue";
const VOLATILE: &str = "rabbitmq:volatile-queue";
const OUTCOMES: [&str; 4] = ["amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];
/// The names under which clients send the filters that only streams have.
const STREAM_FILTERS: [&str; 4] =
    ["rabbitmq:stream-", "amqp:properties-filter", "amqp:application-properties-filter", "sql-filter"];
const LINK_DETACH: Option<Symbol> = Some(Symbol(b"link-detach"));

pub(crate) fn attach(session: &mut Session, context: &mut Context, caller: &Caller, attach: &Attach) -> Result {
    let (handle, most) = (attach.handle, context.core.config().limits.max_channels);
    if handle > HANDLE_MAX {
        fail!(Session, "connection:framing-error", "link handle {handle} exceeds the handle-max of {HANDLE_MAX}");
    } else if session.links.contains_key(&handle) {
        fail!(Session, "session:handle-in-use", "link handle {handle} is in use");
    } else if context.counts().links.open >= most {
        fail!(Session, "resource-limit-exceeded", "the broker has reached its limit of {most} links");
    }
    let mut link = new_link(context.core, attach);
    let refusal = match connect(&mut link, context, caller, session.place(handle), attach) {
        Ok(()) => None,
        Err(Halt::Failed(fault)) if fault.scope == Scope::Link => Some(fault),
        Err(halt) => return Err(halt),
    };
    session.transfers.say(&mut context.writer, BatchIndex::default(), answer(&link, attach));
    match refusal {
        Some(fault) => {
            // It may be as long as a frame.
            link.address = Box::default();
            refuse_link(session, context, handle, &fault);
        }
        None if link.role == LinkRole::Incoming => grant_credit(&mut session.transfers, context, handle, &mut link),
        None => {}
    }
    session.links.insert(handle, link);
    context.counts().links.open += 1;
    Ok(())
}

/// It is not connected to a node yet.
fn new_link(core: &Core, attach: &Attach) -> Link {
    let (Text(name), asked_mode) = (attach.name, attach.snd_settle_mode.unwrap_or(MIXED));
    let (role, snd_settle_mode, max_message_size, delivery_count) = match attach.role {
        RECEIVER => {
            let mode = if asked_mode == SETTLED { SETTLED } else { UNSETTLED };
            (LinkRole::Outgoing, mode, attach.max_message_size.unwrap_or(0), 0)
        }
        _ => {
            let count = attach.initial_delivery_count.unwrap_or(0);
            (LinkRole::Incoming, asked_mode, core.config().limits.max_message_size, count)
        }
    };
    Link {
        role,
        name: name[..name.len().min(255)].into(),
        address: Box::default(),
        snd_settle_mode,
        max_message_size,
        delivery_count,
        credit: 0,
        queue: None,
        is_dynamic: false,
        node: Node::Detached,
        partial: None,
        first_deferred: None,
    }
}

fn connect(link: &mut Link, context: &mut Context, caller: &Caller, place: Place, attach: &Attach) -> Result {
    if attach.unsettled.is_some_and(|map| map.items().next().is_some()) || attach.incomplete_unsettled == Some(true) {
        fail!(Link, "not-implemented", "DueMQ does not resume links; attach a new one, without unsettled deliveries");
    }
    match (link.role, attach.source, attach.target) {
        (_, _, Some(Destination::Other(_))) => {
            fail!(Link, "not-implemented", "DueMQ has no transactions over AMQP 1.0")
        }
        (LinkRole::Incoming, _, Some(Destination::Target(target))) => to_target(link, context, caller, place, &target),
        (LinkRole::Outgoing, Some(source), _) => to_source(link, context, caller, place, &source, attach.properties),
        _ => fail!(Link, "invalid-field", "a link needs a target to send to, or a source to receive from"),
    }
}

fn bad_address(address: &[u8], expected: &str) -> Fault {
    let address = shown(&address[..address.len().min(100)]);
    fault!(
        Link,
        "invalid-field",
        "bad address '{address}': expected {expected}. DueMQ does not have the v1 address format"
    )
}

fn make_temporary_queue(link: &mut Link, core: &mut Core, caller: &Caller, asked: Option<Symbols>) -> Result {
    if !asked.is_some_and(|capabilities| capabilities.contains(TEMPORARY)) {
        fail!(Link, "not-implemented", "a dynamic node needs the capability {TEMPORARY}, or for a source {VOLATILE}");
    }
    let queue = queues::declare_temporary(core, caller)?;
    let name = &core.catalog().queues()[&queue].definition.name;
    (link.address, link.queue, link.is_dynamic) = (queue_address(name.as_bytes()).as_bytes().into(), Some(queue), true);
    Ok(())
}

/// As in RabbitMQ, an internal exchange ends only the link.
pub(crate) fn check_exchange(core: &Core, caller: &Caller, name: &[u8]) -> Result {
    core.access(caller).authorize(Right::Write, Resource::Exchange(name))?;
    publishing::check_exchange(core, caller, name).map_err(|refusal| Fault::of(Scope::Link, refusal).into())
}

/// Anybody may send to an exclusive queue.
pub(crate) fn queue_named(core: &Core, caller: &Caller, name: &[u8]) -> Option<QueueId> {
    core.access(caller).vhost().ok()?.queues.get(name).copied()
}

fn to_target(link: &mut Link, context: &mut Context, caller: &Caller, place: Place, target: &Target) -> Result {
    let (connection, core) = (context.transport().id, &mut *context.core);
    match target.address {
        _ if target.dynamic == Some(true) => {
            check_exchange(core, caller, b"")?;
            make_temporary_queue(link, core, caller, target.capabilities)?;
        }
        Some(Text(text)) => link.address = text.into(),
        None => {}
    }
    link.node = match &*link.address {
        [] => Node::Relay,
        MANAGEMENT => {
            (link.node, link.max_message_size) = (Node::Requests, MOST_REQUEST_BYTES);
            return Ok(());
        }
        text => {
            let expected = "/exchanges/NAME/KEY, /exchanges/NAME, /queues/NAME or none";
            let address = Address::parse(text).ok_or_else(|| bad_address(text, expected))?;
            routable(core, caller, &address)?;
            if let Address::Queue(name) = &address {
                link.queue = queue_named(core, caller, name);
                link.queue.inspect(|queue| connections::watch(core, *queue, connection, place.group()));
            }
            Node::Address(address.into_owned())
        }
    };
    context.counts().publishers += 1;
    Ok(())
}

fn routable(core: &Core, caller: &Caller, address: &Address) -> Result {
    let (exchange, key) = address.route();
    if let Address::Queue(name) = address
        && queue_named(core, caller, name).is_none()
        && !connections::is_reply_address(core, caller, name)
    {
        queues::find(core, caller, name)?;
    }
    if key.len() > 255 {
        fail!(Link, "invalid-field", "a routing key may have 255 bytes at most, and this one has {}", key.len());
    }
    check_exchange(core, caller, exchange)
}

fn to_source(
    link: &mut Link,
    context: &mut Context,
    caller: &Caller,
    place: Place,
    source: &Source,
    properties: Option<Item>,
) -> Result {
    let (connection, core) = (context.transport().id, &mut *context.core);
    let mut filters = source.filter.unwrap_or(Item::NULL).pairs().filter_map(|(key, _)| key.as_text());
    if let Some(name) = filters.find(|name| STREAM_FILTERS.iter().any(|start| name.starts_with(start.as_bytes()))) {
        fail!(Link, "not-implemented", "the filter '{}' is for streams, and DueMQ has no streams", shown(name));
    }
    match (source.dynamic == Some(true), source.address.unwrap_or_default()) {
        (true, _) if source.capabilities.is_some_and(|asked| asked.contains(VOLATILE)) => {
            if link.snd_settle_mode != SETTLED {
                fail!(Link, "not-implemented", "direct replies are sent at most once; ask for snd-settle-mode settled");
            }
            let name = connections::start_replies(core, connection, place.group());
            (link.address, link.node) = (queue_address(&name).as_bytes().into(), Node::DirectReplies(name[..].into()));
            return Ok(());
        }
        (true, _) => make_temporary_queue(link, core, caller, source.capabilities)?,
        (false, Text(MANAGEMENT)) => {
            (link.address, link.node, link.snd_settle_mode) = (MANAGEMENT.into(), Node::Responses, SETTLED);
            return Ok(());
        }
        (false, Text(text)) => link.address = text.into(),
    }
    let subscribed = subscribe(link, core, caller, place, properties);
    if subscribed.is_err() {
        link.release(context, place);
    }
    subscribed
}

fn subscribe(link: &mut Link, core: &mut Core, caller: &Caller, place: Place, properties: Option<Item>) -> Result {
    let Some(Address::Queue(name)) = Address::parse(&link.address) else {
        return Err(bad_address(&link.address, "/queues/NAME").into());
    };
    let mut arguments = TableBuf::default();
    if let Some(priority) = properties.and_then(|all| all.get("rabbitmq:priority")?.as_signed()) {
        arguments.push("x-priority", Value::I64(priority));
    }
    link.queue = Some(queues::readable(core, caller, &name)?);
    let request = Subscription {
        queue: &name,
        group: place.group(),
        tag: &link.name,
        acknowledges: link.snd_settle_mode != SETTLED,
        exclusive: false,
        prefetch: 0,
        arguments: arguments.as_table(),
    };
    let consumer = consuming::subscribe(core, caller, request).map_err(|refusal| Fault::of(Scope::Link, refusal))?;
    consuming::set_credit(core, consumer, 0, false);
    link.node = Node::Consumer(consumer);
    Ok(())
}

/// The broker's attach. For a link that it refuses, its own end is missing.
fn answer<'a>(link: &'a Link, attach: &Attach<'a>) -> Attach<'a> {
    let (Attach { name, handle, source, target, .. }, address) = (*attach, Some(Text(&link.address)));
    let is_management = matches!(link.node, Node::Requests | Node::Responses);
    let both = Attach {
        name,
        handle,
        role: !attach.role,
        snd_settle_mode: Some(link.snd_settle_mode),
        source,
        target,
        max_message_size: Some(link.max_message_size).filter(|most| *most > 0),
        properties: attach.properties.filter(|_| is_management),
        ..Attach::default()
    };
    let (dynamic, expiry_policy, temporary) = (Some(true), LINK_DETACH, Some(Symbols::Given(&[TEMPORARY])));
    if link.role == LinkRole::Incoming {
        let made = Target { address, dynamic, expiry_policy, capabilities: temporary, ..Target::default() };
        let target = if link.is_dynamic { Some(Destination::Target(made)) } else { target };
        return Attach { target: target.filter(|_| link.is_attached()), rcv_settle_mode: Some(0), ..both };
    }
    let made =
        Source { address, dynamic, expiry_policy, distribution_mode: Some(Symbol(b"move")), ..Source::default() };
    let source = match link.node {
        Node::Detached => None,
        Node::DirectReplies(_) => Some(Source { capabilities: Some(Symbols::Given(&[VOLATILE])), ..made }),
        Node::Consumer(_) => {
            let own = if link.is_dynamic { Some(Source { capabilities: temporary, ..made }) } else { source };
            let (default_outcome, outcomes) = (Some(State::Released), Some(Symbols::Given(&OUTCOMES)));
            own.map(|own| Source { filter: None, default_outcome, outcomes, distribution_mode: None, ..own })
        }
        _ => source,
    };
    Attach { source, rcv_settle_mode: attach.rcv_settle_mode, initial_delivery_count: Some(0), ..both }
}
