//! The edges of a message's sections, and the form in which the broker stores it.

use std::io::Write;

use duemq_fields::{Envelope, Properties, TableBuf};

use crate::annotations::push_headers;
use crate::item::MOST_EMPTY_VALUES;
use crate::{Binary, DecodeError, Encoder, Item, Symbol, Text, Timestamp, composite};

/// The sections before the body may take this much together when they are published. Consumers' annotations add to it.
pub const MOST_HEAD_BYTES: usize = 1 << 20;

/// The descriptors of the sections, in the order in which a message has them.
pub mod code {
    pub const HEADER: u8 = 0x70;
    pub const DELIVERY_ANNOTATIONS: u8 = 0x71;
    pub const MESSAGE_ANNOTATIONS: u8 = 0x72;
    pub const PROPERTIES: u8 = 0x73;
    pub const APPLICATION_PROPERTIES: u8 = 0x74;
    pub const DATA: u8 = 0x75;
    pub const SEQUENCE: u8 = 0x76;
    pub const VALUE: u8 = 0x77;
    pub const FOOTER: u8 = 0x78;
}

/// [`Envelope::framing`] for a body that is whole sections. Any other is the type code of a lone data section.
pub(crate) const WHOLE_SECTIONS: u8 = 0;

composite!(0x70 Header {
    durable: bool,
    priority: Option<u8>,
    /// Milliseconds.
    ttl: Option<u32>,
    first_acquirer: bool,
    delivery_count: Option<u32>,
});

composite!(0x73 MessageProperties<'a> {
    message_id: Option<Item<'a>>,
    user_id: Option<Binary<'a>>,
    to: Option<Text<'a>>,
    subject: Option<Text<'a>>,
    reply_to: Option<Text<'a>>,
    correlation_id: Option<Item<'a>>,
    content_type: Option<Symbol<'a>>,
    content_encoding: Option<Symbol<'a>>,
    absolute_expiry_time: Option<Timestamp>,
    creation_time: Option<Timestamp>,
    group_id: Option<Text<'a>>,
});

/// A message as a client sent it. A section that it lacks is null.
#[derive(Clone, Copy, Debug)]
pub struct Sections<'a> {
    pub header: Option<Header>,
    pub annotations: Item<'a>,
    pub properties: MessageProperties<'a>,
    pub application_properties: Item<'a>,
    pub envelope: Envelope<'a>,
    /// The content of a lone data section, or else the sections of the body and the footer.
    pub body: &'a [u8],
}

/// The section with this descriptor if `input` starts with one, which it then moves past.
#[inline(always)]
pub(crate) fn take_section<'a>(input: &mut &'a [u8], wanted: u8) -> Result<Option<Item<'a>>, DecodeError> {
    if matches!(input, [] | [0, 0x53, _, ..]) && input.get(2) != Some(&wanted) {
        return Ok(None);
    }
    let (code, value, rest) = Item::split_described(input)?;
    Ok((code == wanted.into()).then(|| {
        *input = rest;
        value
    }))
}

#[inline(always)]
fn take_map<'a>(input: &mut &'a [u8], wanted: u8, spare: usize) -> Result<Item<'a>, DecodeError> {
    match take_section(input, wanted)? {
        Some(map) if map.is_map() => map.check_with(spare).map(|()| map),
        Some(other) if !other.is_null() => Err(DecodeError::Expected("a map as annotations or application properties")),
        _ => Ok(Item::NULL),
    }
}

/// Checks the order of a body's sections.
pub(crate) fn check_body(mut rest: &[u8]) -> Result<(), DecodeError> {
    let whole = rest.len();
    take_section(&mut rest, code::VALUE)?;
    for kind in [code::DATA, code::SEQUENCE] {
        let is_first = rest.len() == whole;
        while is_first && let Some(item) = take_section(&mut rest, kind)? {
            if !if kind == code::DATA { item.as_binary().is_some() } else { item.is_list() } {
                return Err(DecodeError::Expected("binary in a data section, and a list in an amqp-sequence"));
            }
        }
    }
    let has_body = rest.len() < whole;
    take_section(&mut rest, code::FOOTER)?;
    match (rest.is_empty(), has_body) {
        (false, _) => Err(DecodeError::Expected("the sections of a message, each once and in their order")),
        (true, false) => Err(DecodeError::NoBody),
        (true, true) => Ok(()),
    }
}

impl<'a> Sections<'a> {
    /// It looks inside the sections before the body, and only finds the edges of the others.
    #[inline]
    pub fn parse(message: &'a [u8]) -> Result<Self, DecodeError> {
        let mut rest = message;
        let header = take_section(&mut rest, code::HEADER)?.map(Header::read).transpose()?;
        take_section(&mut rest, code::DELIVERY_ANNOTATIONS)?;
        let (mut sections, rest) = Self::split_head(rest, MOST_EMPTY_VALUES)?;
        if sections.envelope.head.len() > MOST_HEAD_BYTES {
            return Err(DecodeError::HeadTooLarge);
        }
        (sections.envelope.framing, sections.body) = match rest {
            [0, 0x53, code::DATA, 0xa0, size, data @ ..] if data.len() == *size as usize => (0xa0, data),
            [0, 0x53, code::DATA, 0xb0, a, b, c, d, data @ ..]
                if data.len() == u32::from_be_bytes([*a, *b, *c, *d]) as usize =>
            {
                (0xb0, data)
            }
            _ => {
                check_body(rest)?;
                (WHOLE_SECTIONS, rest)
            }
        };
        Ok(Self { header, ..sections })
    }

    /// The sections that an envelope keeps, and the rest. Each may hold `spare` values more than it has bytes.
    #[inline(always)]
    pub(crate) fn split_head(input: &'a [u8], spare: usize) -> Result<(Self, &'a [u8]), DecodeError> {
        let mut rest = input;
        let annotations = take_map(&mut rest, code::MESSAGE_ANNOTATIONS, spare)?;
        let properties = match take_section(&mut rest, code::PROPERTIES)? {
            Some(list) => list.check_with(spare).and_then(|()| MessageProperties::read(list))?,
            None => MessageProperties::default(),
        };
        let application_properties = take_map(&mut rest, code::APPLICATION_PROPERTIES, spare)?;
        let envelope = Envelope { framing: WHOLE_SECTIONS, head: &input[..input.len() - rest.len()] };
        Ok((Self { header: None, annotations, properties, application_properties, envelope, body: &[] }, rest))
    }

    /// The properties to store it with: what the broker acts on, and the envelope. The buffers are room to work in.
    #[inline]
    pub fn stored<'s>(&self, headers: &'s mut TableBuf, digits: &'s mut Vec<u8>) -> Properties<'s>
    where
        'a: 's,
    {
        headers.clear();
        digits.clear();
        push_headers(self.annotations, headers);
        let Header { priority, ttl, .. } = self.header.unwrap_or_default();
        Properties {
            headers: Some(headers.as_table()).filter(|table| !table.is_empty()),
            delivery_mode: self.header.map(|header| 1 + u8::from(header.durable)),
            priority,
            expiration: ttl.and_then(|ttl| write!(digits, "{ttl}").ok()).map(|()| &digits[..]),
            user_id: self.properties.user_id.map(|Binary(user)| user),
            envelope: Some(self.envelope),
            ..Properties::default()
        }
    }
}

/// Appends a stored body as the sections that it came in.
#[inline]
pub(crate) fn write_body(out: &mut Vec<u8>, framing: u8, body: &[u8]) {
    match framing {
        WHOLE_SECTIONS => out.extend_from_slice(body),
        code => Encoder::new(out).descriptor(code::DATA).item(Item { code, data: body }),
    }
}

/// Whether a publish could have stored these properties with this body. It is for those from a file or a shovel.
pub fn is_sound(stored: &Properties, body: &[u8]) -> bool {
    let Some(Envelope { framing, head }) = stored.envelope else { return true };
    // Consumers trust the user in the envelope, and the broker checks the one beside it.
    let is_same_user = |sections: Sections| sections.properties.user_id.map(|Binary(user)| user) == stored.user_id;
    let has_head = Sections::split_head(head, MOST_EMPTY_VALUES)
        .is_ok_and(|(sections, rest)| rest.is_empty() && is_same_user(sections));
    has_head && if framing == WHOLE_SECTIONS { check_body(body).is_ok() } else { matches!(framing, 0xa0 | 0xb0) }
}
