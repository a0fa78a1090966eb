//! The parts of a management request, and its response.

use duemq_core::{Error, shown};
use duemq_fields::TableBuf;
use duemq_sections::{DecodeError, Encoder, Item, MessageProperties, as_table, code};

pub(super) struct Request<'a> {
    pub properties: MessageProperties<'a>,
    pub body: Item<'a>,
}

impl<'a> Request<'a> {
    /// The sections may come in any order: RabbitMQ's Python client puts an empty body first.
    pub fn parse(mut message: &'a [u8]) -> std::result::Result<Self, DecodeError> {
        let mut request = Self { properties: MessageProperties::default(), body: Item::NULL };
        while !message.is_empty() {
            let (descriptor, value, rest) = Item::split_described(message)?;
            value.check()?;
            match descriptor.try_into() {
                Ok(code::PROPERTIES) => request.properties = MessageProperties::read(value)?,
                Ok(code::VALUE) => request.body = value,
                _ => {}
            }
            message = rest;
        }
        Ok(request)
    }
}

pub(super) struct Response {
    pub status: u16,
    /// One encoded value.
    pub body: Vec<u8>,
}

impl Response {
    pub fn with(status: u16, write: impl FnOnce(&mut Encoder)) -> Self {
        let mut body = Vec::new();
        write(&mut Encoder::new(&mut body));
        Self { status, body }
    }

    pub fn empty() -> Self {
        Self::with(204, |body| _ = body.put(Item::NULL))
    }
}

pub(super) enum Failure {
    /// A response with a text.
    Status(u16, String),
    /// The request has to wait, or ends its session.
    Core(Error),
}

pub(super) type Result<T = Response> = std::result::Result<T, Failure>;

/// `refuse!(404, "no queue {name}")`
macro_rules! refuse {
    ($status:literal, $($text:tt)*) => {
        return Err($crate::management::request::Failure::Status($status, format!($($text)*)))
    };
}

pub(super) use refuse;

/// The map in a request's body.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(Item<'a>);

impl<'a> Fields<'a> {
    pub fn of(body: Item<'a>, known: &[&str]) -> Result<Self> {
        if !body.is_map() {
            refuse!(400, "the body must be a map with any of {}", known.join(", "));
        }
        let mut names = body.pairs().map(|(key, _)| key.as_text().unwrap_or_default());
        match names.find(|name| !known.iter().any(|own| own.as_bytes() == *name)) {
            Some(name) => refuse!(400, "unknown field '{}'; there are {}", shown(name), known.join(", ")),
            None => Ok(Self(body)),
        }
    }

    fn read<T>(self, name: &str, expected: &str, read: impl Fn(Item<'a>) -> Option<T>) -> Result<Option<T>> {
        match self.0.get(name).filter(|item| !item.is_null()).map(read) {
            Some(None) => refuse!(400, "the field '{name}' must be {expected}"),
            found => Ok(found.flatten()),
        }
    }

    pub fn flag(self, name: &str, default: bool) -> Result<bool> {
        Ok(self.read(name, "a boolean", Item::as_bool)?.unwrap_or(default))
    }

    pub fn text(self, name: &str) -> Result<Option<&'a [u8]>> {
        self.read(name, "a string", Item::as_text)
    }

    pub fn arguments(self) -> Result<TableBuf> {
        Ok(self.read("arguments", "a map", |map| map.is_map().then(|| as_table(map)))?.unwrap_or_default())
    }
}

pub(super) fn check_one_line(name: &[u8]) -> Result<()> {
    match name.contains(&b'\n') || name.contains(&b'\r') {
        true => refuse!(400, "bad name '{}': line feed and carriage return are not allowed", shown(name)),
        false => Ok(()),
    }
}

/// The core refuses these too, but as it does a missing permission, which would end the session.
pub(super) fn check_unreserved(name: &[u8]) -> Result<()> {
    match name {
        [] => refuse!(403, "operation not permitted on the default exchange"),
        [b'a', b'm', b'q', b'.', ..] => refuse!(403, "'{}' starts with reserved prefix 'amq.'", shown(name)),
        _ => check_one_line(name),
    }
}
