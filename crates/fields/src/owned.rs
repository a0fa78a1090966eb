//! Owned field tables and arrays, for building and for keeping.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_bytes::ByteBuf;

use crate::primitive::Writer;
use crate::{Array, Table, Value};

/// An owned field table. It is compared, hashed and serialized as its bytes, so the order of entries counts.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableBuf(Vec<u8>);

impl TableBuf {
    /// Appends an entry, even if one has this name already. The name is cut at 255 bytes.
    #[inline]
    pub fn push(&mut self, name: impl AsRef<[u8]>, value: Value<'_>) {
        value.write(Writer::new(&mut self.0).shortstr(name.as_ref()));
    }

    /// [`push`](Self::push) for chains of calls.
    #[must_use]
    pub fn with(mut self, name: impl AsRef<[u8]>, value: Value<'_>) -> Self {
        self.push(name, value);
        self
    }

    /// Removes all entries and keeps the allocation.
    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }
}

impl From<Table<'_>> for TableBuf {
    fn from(table: Table<'_>) -> Self {
        Self(table.as_bytes().to_vec())
    }
}

impl fmt::Debug for TableBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_table().fmt(f)
    }
}

impl Serialize for TableBuf {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for TableBuf {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = ByteBuf::deserialize(deserializer)?.into_vec();
        Table::parse(&entries).map_err(de::Error::custom)?;
        Ok(Self(entries))
    }
}

/// An owned field array.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ArrayBuf(Vec<u8>);

impl ArrayBuf {
    /// Appends an item.
    #[inline]
    pub fn push(&mut self, value: Value<'_>) {
        value.write(&mut Writer::new(&mut self.0));
    }

    /// [`push`](Self::push) for chains of calls.
    #[must_use]
    pub fn with(mut self, value: Value<'_>) -> Self {
        self.push(value);
        self
    }

    /// Removes all items and keeps the allocation.
    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn as_array(&self) -> Array<'_> {
        Array(&self.0)
    }
}

impl fmt::Debug for ArrayBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_array().fmt(f)
    }
}
