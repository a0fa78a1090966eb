//! Adding, listing and deleting bindings.

use std::borrow::Cow;
use std::sync::Arc;

use duemq_core::bindings::{self, BindingRequest};
use duemq_core::{Binding, Caller, Core, Resource, UNDELIVERABLE_QUEUE, shown};
use duemq_fields::Table;
use duemq_sections::{Item, Text, escaped, unescaped, write_table};

use super::failure;
use super::request::{Fields, Response, Result, check_one_line, refuse};

/// What the bindings have in common that differ only in their arguments.
struct Ends<'a> {
    source: Cow<'a, [u8]>,
    destination: Cow<'a, [u8]>,
    is_to_queue: bool,
    key: Cow<'a, [u8]>,
}

/// The value of `name=value` among the parts of a query or a location.
fn parameter<'a>(text: &'a [u8], separator: u8, name: &str) -> Option<Cow<'a, [u8]>> {
    let mut parts = text.split(move |byte| *byte == separator);
    parts.find_map(|part| part.strip_prefix(name.as_bytes())?.strip_prefix(b"=")).map(unescaped)
}

impl<'a> Ends<'a> {
    fn new([source, queue, exchange, key]: [Option<Cow<'a, [u8]>>; 4]) -> Option<Self> {
        Some(Self { source: source?, is_to_queue: queue.is_some(), destination: queue.or(exchange)?, key: key? })
    }

    fn parse(text: &'a [u8], separator: u8) -> Result<Self> {
        match Self::new(["src", "dstq", "dste", "key"].map(|name| parameter(text, separator, name))) {
            Some(ends) => Ok(ends),
            None => refuse!(400, "'{}' lacks src, key, or one of dstq and dste", shown(text)),
        }
    }

    fn request<'r>(&'r self, arguments: Table<'r>) -> Result<BindingRequest<'r>> {
        let (source, name) = (&*self.source, &*self.destination);
        if source.is_empty() || name.is_empty() {
            refuse!(403, "operation not permitted on the default exchange");
        } else if self.is_to_queue && name == UNDELIVERABLE_QUEUE.as_bytes() {
            refuse!(403, "only the broker puts messages into {UNDELIVERABLE_QUEUE}");
        }
        check_one_line(source).and(check_one_line(name))?;
        let destination = if self.is_to_queue { Resource::Queue(name) } else { Resource::Exchange(name) };
        Ok(BindingRequest { source, destination, routing_key: &self.key, arguments })
    }

    fn find(&self, core: &Core, caller: &Caller) -> Vec<Arc<Binding>> {
        let destination = if self.is_to_queue { Resource::Queue } else { Resource::Exchange };
        bindings::between(core, caller, &self.source, destination(&self.destination), &self.key)
    }

    fn location(&self, hash: &str) -> String {
        let [source, destination, key] = [&self.source, &self.destination, &self.key].map(|name| escaped(name));
        format!(
            "/bindings/src={source};dst{}={destination};key={key};args={hash}",
            if self.is_to_queue { 'q' } else { 'e' }
        )
    }
}

/// Stands for a binding's arguments in its location. Clients know that it is empty if there are none.
fn hash(core: &Core, binding: &Binding) -> String {
    let arguments = binding.arguments.as_table().as_bytes();
    if arguments.is_empty() { String::new() } else { format!("{:016x}", core.state().secret_hash(arguments).minor) }
}

pub(super) fn post(core: &mut Core, caller: &Caller, body: Item) -> Result {
    let names = ["source", "destination_queue", "destination_exchange", "binding_key", "arguments"];
    let fields = Fields::of(body, &names)?;
    let text = |index: usize| fields.text(names[index]).map(|text| text.map(Cow::from));
    let Some(ends) = Ends::new([text(0)?, text(1)?, text(2)?, text(3)?.or(Some(Cow::default()))]) else {
        refuse!(400, "a binding needs a source, and a destination_queue or a destination_exchange");
    };
    let arguments = fields.arguments()?;
    bindings::bind(core, caller, ends.request(arguments.as_table())?).map_err(|refusal| failure(400, refusal))?;
    Ok(Response::empty())
}

pub(super) fn get(core: &mut Core, caller: &Caller, query: &[u8]) -> Result {
    // A query may have a plus for a space.
    let query: Vec<_> = query.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
    let ends = Ends::parse(&query, b'&')?;
    let destination = if ends.is_to_queue { "destination_queue" } else { "destination_exchange" };
    Ok(Response::with(200, |body| {
        body.list(|list| {
            for binding in ends.find(core, caller) {
                list.map(|map| {
                    map.put("source").put(Text(&ends.source)).put(destination).put(Text(&ends.destination));
                    map.put("binding_key").put(Text(&ends.key));
                    write_table(map.put("arguments"), binding.arguments.as_table());
                    map.put("location").put(&*ends.location(&hash(core, &binding)));
                });
            }
        });
    }))
}

pub(super) fn delete(core: &mut Core, caller: &Caller, location: &[u8]) -> Result {
    let (ends, wanted) = (Ends::parse(location, b';')?, parameter(location, b';', "args").unwrap_or_default());
    let found = ends.find(core, caller).into_iter().find(|binding| *hash(core, binding).as_bytes() == *wanted);
    // Asking for one without arguments has the permissions checked, even if there is none.
    if found.is_some() || wanted.is_empty() {
        let arguments = found.as_ref().map_or(Table::EMPTY, |binding| binding.arguments.as_table());
        bindings::unbind(core, caller, ends.request(arguments)?).map_err(|refusal| failure(400, refusal))?;
    }
    Ok(Response::empty())
}
