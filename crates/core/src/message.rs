//! A message, and its stored form. Properties stay raw bytes unless they have to change.

use bytes::{BufMut, Bytes, BytesMut};
use duemq_wire::{Properties, Table, TableBuf};
use serde::{Deserialize, Serialize};

use crate::time::Span;

const CHUNK_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Message<'a> {
    #[serde(with = "serde_bytes")]
    pub exchange: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub routing_key: &'a [u8],
    /// In wire form.
    #[serde(with = "serde_bytes")]
    pub properties: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub body: &'a [u8],
    /// Whether its `x-death` header is the broker's own. One that a client sent along is no history.
    pub dead_lettered: bool,
    /// Only while an exchange holds it.
    #[serde(borrow)]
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
    /// Reads the stored form.
    #[inline]
    pub fn decode(stored: &'a [u8]) -> Self {
        postcard::from_bytes(stored).expect("a stored message is whole")
    }

    /// The properties of a stored message.
    #[inline]
    pub fn parsed_properties(&self) -> Properties<'a> {
        Properties::parse(self.properties).expect("properties are checked before a message is stored")
    }

    fn most_bytes(&self) -> usize {
        let schedule = self.schedule.map_or(0, |schedule| match schedule.repeat {
            Some(Repeat::Cron { expression, zone }) => schedule.id.len() + expression.len() + zone.map_or(0, str::len),
            _ => schedule.id.len(),
        });
        self.exchange.len() + self.routing_key.len() + self.properties.len() + self.body.len() + schedule + 48
    }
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
pub(crate) struct Append<'a, B>(pub &'a mut B);

macro_rules! append_to {
    ($buffer:ty, $push:ident) => {
        impl postcard::ser_flavors::Flavor for Append<'_, $buffer> {
            type Output = ();

            #[inline(always)]
            fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
                self.0.$push(byte);
                Ok(())
            }

            #[inline(always)]
            fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
                match bytes {
                    [byte] => self.0.$push(*byte),
                    _ => self.0.extend_from_slice(bytes),
                }
                Ok(())
            }

            fn finalize(self) -> postcard::Result<()> {
                Ok(())
            }
        }
    };
}

append_to!(Vec<u8>, push);
append_to!(BytesMut, put_u8);

/// Puts small messages side by side in shared chunks, so that storing one needs no allocation.
#[derive(Default)]
pub(crate) struct Arena(BytesMut);

impl Arena {
    #[inline]
    pub fn store(&mut self, message: &Message) -> Bytes {
        let needed = message.most_bytes();
        if self.0.capacity() < needed {
            self.0 = BytesMut::with_capacity(if needed > CHUNK_BYTES / 8 { needed } else { CHUNK_BYTES });
        }
        postcard::serialize_with_flavor(message, Append(&mut self.0)).expect("a message has only plain data");
        self.0.split().freeze()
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
}
