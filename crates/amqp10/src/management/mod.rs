//! The node `/management`: HTTP over a pair of links, with which RabbitMQ's clients declare and delete.

mod bindings;
mod exchanges;
mod queues;
mod request;

use duemq_core::{Caller, Core, Error, Refusal, RefusalKind, durability, shown};
use duemq_sections::{Encoder, Item, MessageProperties, Text, code, unescaped};
use duemq_session::{Context, login};

use self::request::{Failure, Request, Response, refuse};
use crate::connection::Connection;
use crate::deliveries::too_large;
use crate::fault::{Fault, Halt, Result, Scope, fail};
use crate::link::{Node, Place};
use crate::session::Session;
use crate::transfers::Sending;

/// Where the response to a request goes.
pub(crate) struct ReplyTo {
    place: Place,
    /// Encoded.
    message_id: Vec<u8>,
}

/// Responds at once, unless the request brings a token. Then it gives what [`confirm_renewal`] needs.
pub(crate) fn handle(
    session: &mut Session,
    context: &mut Context,
    caller: &Caller,
    handle: u32,
    message: &[u8],
) -> Result<Option<Box<ReplyTo>>> {
    let request = Request::parse(message).map_err(|error| Fault::of(Scope::Link, error))?;
    let name = &session.links[&handle].name;
    let mut pair = session.links.iter().filter(|(_, link)| matches!(link.node, Node::Responses) && link.name == *name);
    let Some((&handle, _)) = pair.find(|(_, link)| link.credit > 0) else {
        fail!(
            Session,
            "precondition-failed",
            "a management request needs a receiving link of the same name, with credit"
        );
    };
    session.transfers.check_room_for_answers()?;
    let mut reply_to = ReplyTo { place: session.place(handle), message_id: Vec::new() };
    Encoder::new(&mut reply_to.message_id).put(request.properties.message_id);
    let [Text(method), Text(target)] =
        [request.properties.subject, request.properties.to].map(Option::unwrap_or_default);
    if let (b"PUT", b"/auth/tokens", Some(token)) = (method, target, request.body.as_binary()) {
        login::update_secret(context, token);
        return Ok(Some(Box::new(reply_to)));
    }
    let response = match route(context.core, caller, method, target, request.body) {
        Ok(response) => response,
        Err(Failure::Status(status, text)) => Response::with(status, |body| _ = body.put(&*text)),
        Err(Failure::Core(error)) => return Err(Halt::of(error)),
    };
    respond(session, context, &reply_to, &response).map(|()| None)
}

fn route(core: &mut Core, caller: &Caller, method: &[u8], target: &[u8], body: Item) -> request::Result {
    let mut halves = target.splitn(2, |byte| *byte == b'?');
    let (path, query) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
    let segments: Vec<_> = path.split(|byte| *byte == b'/').take(5).collect();
    match (method, &segments[..]) {
        (b"GET", [b"", b"queues", name]) => queues::get(core, caller, &unescaped(name)),
        (b"PUT", [b"", b"queues", name]) => queues::put(core, caller, &unescaped(name), body),
        (b"DELETE", [b"", b"queues", name]) => queues::delete(core, caller, &unescaped(name)),
        (b"DELETE", [b"", b"queues", name, b"messages"]) => queues::purge(core, caller, &unescaped(name)),
        (b"PUT", [b"", b"exchanges", name]) => exchanges::put(core, caller, &unescaped(name), body),
        (b"DELETE", [b"", b"exchanges", name]) => exchanges::delete(core, caller, &unescaped(name)),
        (b"POST", [b"", b"bindings"]) => bindings::post(core, caller, body),
        (b"GET", [b"", b"bindings"]) => bindings::get(core, caller, query),
        (b"DELETE", [b"", b"bindings", location]) => bindings::delete(core, caller, location),
        _ => refuse!(400, "unknown management request '{} {}'", shown(method), shown(target)),
    }
}

/// The response goes out once every durable definition so far is on disk.
fn respond(session: &mut Session, context: &mut Context, reply_to: &ReplyTo, response: &Response) -> Result {
    let handle = reply_to.place.handle;
    let Some(link) = session.links.get_mut(&handle).filter(|link| link.is_attached()) else { return Ok(()) };
    link.count_delivery();
    let (after, max_message_size) = (durability::of_definitions(context.core), link.max_message_size);
    let sending = Sending { handle, receipt: None, after, is_answer: true, max_message_size };
    let (status, id) = (response.status.to_string(), Item::split(&reply_to.message_id).ok().map(|(id, _)| id));
    let refused = session.transfers.send(&mut context.writer, sending, |out| {
        Encoder::new(out)
            .put(MessageProperties { subject: Some(Text(status.as_bytes())), correlation_id: id, ..Default::default() })
            .descriptor(code::APPLICATION_PROPERTIES)
            .map(|map| _ = map.put("http:response").put("1.1"))
            .descriptor(code::VALUE);
        out.extend_from_slice(&response.body);
    });
    refused.map_or(Ok(()), |size| Err(too_large(size, max_message_size).into()))
}

/// The token that a request brought is accepted.
pub(crate) fn confirm_renewal(connection: &mut Connection, context: &mut Context) {
    if let Some(reply_to) = connection.renewal.take()
        && let Some(session) = connection.sessions.get_mut(&reply_to.place.channel)
        && let Err(Halt::Failed(fault)) = respond(session, context, &reply_to, &Response::empty())
    {
        connection.fail(context, reply_to.place, &fault);
    }
}

/// A missing permission ends the session, and any other refusal is a response with `status`.
fn failure(status: u16, error: impl Into<Error>) -> Failure {
    match error.into() {
        Error::Refused(Refusal { kind: RefusalKind::Exhausted, text }) => Failure::Status(403, text),
        Error::Refused(Refusal { kind: RefusalKind::Locked, text }) => Failure::Status(400, text),
        Error::Refused(Refusal { kind, text }) if kind != RefusalKind::Forbidden => Failure::Status(status, text),
        other => Failure::Core(other),
    }
}
