//! A message, and its stored form. Properties stay raw bytes unless they have to change.

use std::num::NonZeroU64;
use std::ops::Range;

use bytes::{Bytes, BytesMut};
use duemq_fields::{Properties, Table, TableBuf};

use crate::format::Stored;
use crate::time::Span;

/// The header with routing keys that consumers must not see.
pub const BCC: &[u8] = b"BCC";
const CHUNK_BYTES: usize = 64 << 10;
/// From this size on, a message has an allocation of its own, and the log takes it by reference.
pub(crate) const LEAST_LONE_BYTES: usize = 1024;
/// A larger value is most of the block that it lies in.
const MOST_COPIED_BYTES: usize = 8 << 10;

/// The stored form starts with its flags (1 byte) and the lengths of the exchange (1), the
/// routing key (1), the properties (4) and the body (4), little-endian. Those four follow, then any schedule.
const HEAD_LEN: usize = 11;
/// The flag which says that [`Served`] follows in the place of a schedule.
const HAS_SERVED: u8 = 4;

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

#[derive(Clone, Copy, Debug, Default)]
pub struct Schedule<'a> {
    pub id: &'a str,
    pub repeat: Option<Repeat<'a>>,
    pub group: Option<&'a str>,
    pub series: Series,
}

impl Schedule<'_> {
    /// Which of a repeat's messages this is, counted from 1.
    pub fn occurrence(&self) -> Option<u64> {
        self.repeat.map(|_| self.series.sent.saturating_add(1))
    }
}

/// How far a repeat has got, and where it ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Series {
    pub sent: u64,
    pub count: Option<NonZeroU64>,
    /// Epoch milliseconds.
    pub until: Option<NonZeroU64>,
    /// How much later than its cron expression says each occurrence is due.
    pub offset: Span,
}

#[derive(Clone, Copy, Debug)]
pub enum Repeat<'a> {
    Every { period: Span },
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
        let schedule = if rest.is_empty() || flags & HAS_SERVED != 0 { None } else { Some(Schedule::decode(rest)?) };
        let (dead_lettered, has_bcc) = (flags & 1 != 0, flags & 2 != 0);
        Some(Self { exchange, routing_key, properties, body, dead_lettered, has_bcc, schedule })
    }

    #[inline(always)]
    fn head(&self, body_len: usize) -> [u8; HEAD_LEN] {
        let [exchange_len, key_len] =
            [self.exchange, self.routing_key].map(|name| u8::try_from(name.len()).expect("names are checked"));
        let [[p0, p1, p2, p3], [b0, b1, b2, b3]] =
            [self.properties.len(), body_len].map(|it| (it as u32).to_le_bytes());
        let flags = u8::from(self.dead_lettered) | u8::from(self.has_bcc) << 1;
        [flags, exchange_len, key_len, p0, p1, p2, p3, b0, b1, b2, b3]
    }

    /// The stored form up to a body of this length, for a message without a schedule.
    pub fn stored_before_body(&self, body_len: usize) -> Vec<u8> {
        [&self.head(body_len), self.exchange, self.routing_key, self.properties].concat()
    }

    /// Where the body lies in the stored form.
    pub(crate) fn body_range(&self) -> Range<usize> {
        let start = HEAD_LEN + self.exchange.len() + self.routing_key.len() + self.properties.len();
        start..start + self.body.len()
    }

    pub fn without_bcc(self, editor: &'a mut Editor) -> Self {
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
pub fn without_bcc(stored: Bytes) -> Bytes {
    let message = Message::decode(&stored);
    if !message.has_bcc {
        return stored;
    }
    restored(&message.without_bcc(&mut Editor::default()))
}

/// The stored form of a message from a queue, with no more room than it needs, and not a whole chunk.
pub(crate) fn restored(message: &Message) -> Bytes {
    [&message.stored_before_body(message.body.len()), message.body].concat().into()
}

/// The ids of the queues and exchanges that have had their copy of a pending dead letter, while others were full.
#[derive(Default)]
pub struct Served(Vec<u64>);

impl Served {
    #[inline]
    pub fn of(stored: &[u8]) -> Self {
        if stored[0] & HAS_SERVED == 0 {
            return Self::default();
        }
        Self(Stored::decode(&stored[Message::decode(stored).body_range().end..]).unwrap_or_default())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, id: u64) -> bool {
        self.0.binary_search(&id).is_ok()
    }

    /// The stored form of a dead letter that has reached these and `more`.
    pub fn store_with(mut self, more: impl IntoIterator<Item = u64>, message: &Message) -> Bytes {
        self.0.extend(more);
        self.0.sort_unstable();
        let mut head = message.head(message.body.len());
        head[0] |= HAS_SERVED;
        [&head, message.exchange, message.routing_key, message.properties, message.body, &self.0.encode()]
            .concat()
            .into()
    }
}

/// Bytes in a message's body, which limits count, and in its whole stored form.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub body: u32,
    pub stored: u32,
}

impl Size {
    #[inline]
    pub fn of(stored: &[u8]) -> Self {
        Self { body: Message::decode(stored).body.len() as u32, stored: stored.len() as u32 }
    }
}

/// Puts small messages side by side in shared chunks, so that storing one needs no allocation.
#[derive(Default)]
pub struct Arena {
    chunk: BytesMut,
    encoded: Vec<u8>,
    /// A stored form that exists already. If the message to store is that one, it is not copied.
    pub gathered: Option<Bytes>,
}

impl Arena {
    #[inline]
    pub fn store(&mut self, message: &Message) -> Bytes {
        self.encoded.clear();
        if let Some(schedule) = message.schedule {
            schedule.put(&mut self.encoded);
        }
        let Message { exchange, routing_key, properties, body, .. } = *message;
        let parts = [&message.head(body.len()), exchange, routing_key, properties, body, &self.encoded];
        match &self.gathered {
            Some(gathered) if consists_of(gathered, &parts) => gathered.clone(),
            _ => join(&mut self.chunk, &parts),
        }
    }

    pub(crate) fn encode<'a>(&mut self, value: &impl Stored<'a>) -> Bytes {
        self.encoded.clear();
        value.put(&mut self.encoded);
        join(&mut self.chunk, &[&self.encoded])
    }

    #[inline]
    pub(crate) fn copy(&mut self, bytes: &[u8]) -> Bytes {
        join(&mut self.chunk, &[bytes])
    }

    #[inline]
    pub(crate) fn copy_if_small(&mut self, bytes: Bytes) -> Bytes {
        if bytes.len() <= MOST_COPIED_BYTES { self.copy(&bytes) } else { bytes }
    }
}

fn consists_of(mut whole: &[u8], parts: &[&[u8]]) -> bool {
    let is_next = |part: &&[u8]| whole.split_off(..part.len()).is_some_and(|it| std::ptr::eq(it, *part) || it == *part);
    parts.iter().all(is_next) && whole.is_empty()
}

#[inline(always)]
fn join(chunk: &mut BytesMut, parts: &[&[u8]]) -> Bytes {
    let needed = parts.iter().map(|part| part.len()).sum();
    if needed >= LEAST_LONE_BYTES {
        return parts.concat().into();
    }
    if chunk.capacity() < needed {
        *chunk = BytesMut::with_capacity(CHUNK_BYTES);
    }
    parts.iter().filter(|part| !part.is_empty()).for_each(|part| chunk.extend_from_slice(part));
    chunk.split().freeze()
}

/// Builds changed properties in buffers that are used again and again.
#[derive(Default)]
pub struct Editor {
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
