//! A message, and its stored form. Properties stay raw bytes unless they have to change.

use bytes::{Bytes, BytesMut};
use duemq_wire::{Properties, Table, TableBuf};
use serde::{Deserialize, Serialize};

use crate::time::Span;

/// The header with routing keys that consumers must not see.
pub(crate) const BCC: &[u8] = b"BCC";
const CHUNK_BYTES: usize = 64 << 10;

/// The stored form starts with its two flags (1 byte) and the lengths of the exchange (1), the
/// routing key (1), the properties (4) and the body (4), little-endian. Those four follow, then any schedule
/// in postcard. It is read several times on each delivery, so it is not all left to serde.
const HEAD_LEN: usize = 11;

#[derive(Clone, Copy, Debug, Default)]
pub struct Message<'a> {
    /// At most 255 bytes, like the routing key.
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// In wire form.
    pub properties: &'a [u8],
    pub body: &'a [u8],
    /// Whether its `x-death` header is the broker's own. One that a client sent along is no history.
    pub dead_lettered: bool,
    /// Whether it may have a `BCC` header. That routes its dead letter too, and no reader may see it.
    pub has_bcc: bool,
    /// Only while an exchange holds it.
    pub schedule: Option<Schedule<'a>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Schedule<'a> {
    pub id: &'a str,
    #[serde(borrow)]
    pub repeat: Option<Repeat<'a>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Repeat<'a> {
    Every(Span),
    Cron { expression: &'a str, zone: Option<&'a str> },
}

impl<'a> Message<'a> {
    /// Reads the stored form of a message that passed its checksum.
    #[inline(always)]
    pub fn decode(stored: &'a [u8]) -> Self {
        Self::try_decode(stored).expect("a stored message is whole")
    }

    #[inline(always)]
    pub fn try_decode(stored: &'a [u8]) -> Option<Self> {
        let (&[flags, exchange, routing_key, p0, p1, p2, p3, b0, b1, b2, b3], rest) =
            stored.split_first_chunk::<HEAD_LEN>()?;
        let (exchange, rest) = rest.split_at_checked(exchange.into())?;
        let (routing_key, rest) = rest.split_at_checked(routing_key.into())?;
        let (properties, rest) = rest.split_at_checked(u32::from_le_bytes([p0, p1, p2, p3]) as usize)?;
        let (body, rest) = rest.split_at_checked(u32::from_le_bytes([b0, b1, b2, b3]) as usize)?;
        let schedule = if rest.is_empty() { None } else { Some(postcard::from_bytes(rest).ok()?) };
        let (dead_lettered, has_bcc) = (flags & 1 != 0, flags & 2 != 0);
        Some(Self { exchange, routing_key, properties, body, dead_lettered, has_bcc, schedule })
    }

    pub(crate) fn without_bcc(self, editor: &'a mut Editor) -> Self {
        if !self.has_bcc {
            return self;
        }
        Self { properties: editor.edit(&self.parsed_properties(), |name| name != BCC, |_| ()), has_bcc: false, ..self }
    }

    /// The properties of a stored message.
    #[inline]
    pub fn parsed_properties(&self) -> Properties<'a> {
        Properties::parse(self.properties).expect("properties are checked before a message is stored")
    }
}

/// A stored message as a reader may see it.
#[inline]
pub(crate) fn without_bcc(stored: Bytes) -> Bytes {
    let message = Message::decode(&stored);
    if message.has_bcc { Arena::for_one().store(&message.without_bcc(&mut Editor::default())) } else { stored }
}

/// Bytes in a message's body, which limits count, and in its whole stored form.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Size {
    pub body: u32,
    pub stored: u32,
}

impl Size {
    #[inline]
    pub fn of(stored: &[u8]) -> Self {
        Self { body: Message::decode(stored).body.len() as u32, stored: stored.len() as u32 }
    }
}

/// Lets postcard append to a buffer that is already there.
pub(crate) struct Append<'a>(pub &'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        // Most fields are numbers of a few bytes, for which a call to copy them costs more than a loop.
        match bytes.len() {
            ..=4 => bytes.iter().for_each(|byte| self.0.push(*byte)),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Puts small messages side by side in shared chunks, so that storing one needs no allocation.
#[derive(Default)]
pub(crate) struct Arena {
    chunk: BytesMut,
    schedule: Vec<u8>,
    is_for_one: bool,
}

impl Arena {
    fn for_one() -> Self {
        Self { is_for_one: true, ..Self::default() }
    }

    #[inline]
    pub fn store(&mut self, message: &Message) -> Bytes {
        let Message { exchange, routing_key, properties, body, dead_lettered, has_bcc, schedule } = *message;
        self.schedule.clear();
        if let Some(schedule) = schedule {
            postcard::serialize_with_flavor(&schedule, Append(&mut self.schedule))
                .expect("a schedule has only plain data");
        }
        let [exchange_len, key_len] =
            [exchange, routing_key].map(|name| u8::try_from(name.len()).expect("names are checked"));
        let ([p0, p1, p2, p3], [b0, b1, b2, b3]) =
            ((properties.len() as u32).to_le_bytes(), (body.len() as u32).to_le_bytes());
        let flags = u8::from(dead_lettered) | u8::from(has_bcc) << 1;
        let head = [flags, exchange_len, key_len, p0, p1, p2, p3, b0, b1, b2, b3];
        let parts = [exchange, routing_key, properties, body, &self.schedule];
        let needed = HEAD_LEN + parts.iter().map(|part| part.len()).sum::<usize>();
        let mut own = BytesMut::new();
        let is_alone = self.is_for_one || needed > CHUNK_BYTES / 8;
        let chunk = if is_alone { &mut own } else { &mut self.chunk };
        if chunk.capacity() < needed {
            *chunk = BytesMut::with_capacity(if is_alone { needed } else { CHUNK_BYTES });
        }
        chunk.extend_from_slice(&head);
        parts.into_iter().filter(|part| !part.is_empty()).for_each(|part| chunk.extend_from_slice(part));
        chunk.split().freeze()
    }
}

/// Builds changed properties in buffers that are used again and again.
#[derive(Default)]
pub(crate) struct Editor {
    headers: TableBuf,
    properties: Vec<u8>,
}

impl Editor {
    /// The raw form of `properties` with the headers that `keep` wants, then those that `add` pushes.
    #[inline]
    pub fn edit(
        &mut self,
        properties: &Properties,
        keep: impl Fn(&[u8]) -> bool,
        add: impl FnOnce(&mut TableBuf),
    ) -> &[u8] {
        self.headers.clear();
        for (name, value) in properties.headers.unwrap_or(Table::EMPTY).iter().filter(|(name, _)| keep(name)) {
            self.headers.push(name, value);
        }
        add(&mut self.headers);
        self.properties.clear();
        Properties { headers: Some(self.headers.as_table()), ..*properties }.write(&mut self.properties);
        &self.properties
    }

    /// The result of the last edit, and its headers.
    #[inline]
    pub fn edited(&self) -> (&[u8], Table<'_>) {
        (&self.properties, self.headers.as_table())
    }
}
