//! Borrowed views of field tables and arrays: validated once, then read in place.

use std::fmt;

use crate::primitive::Reader;
use crate::{FieldError, Value};

/// How deep tables and arrays may nest, the outermost table included. It bounds the stack of any code that walks them.
pub const MAX_NESTING: usize = 64;

const SUBJECT: &str = "a field table or array";

/// The validated entries of a field table, without the length prefix. Tables are equal if their bytes are.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Table<'a>(pub(crate) &'a [u8]);

impl<'a> Table<'a> {
    /// The table without entries.
    pub const EMPTY: Self = Self(&[]);

    /// Validates `entries` and all that is nested in them.
    #[inline]
    pub fn parse(entries: &'a [u8]) -> Result<Self, FieldError> {
        validate(entries, true, MAX_NESTING)?;
        Ok(Self(entries))
    }

    /// The names and values in wire order.
    #[inline]
    pub fn iter(&self) -> Entries<'a> {
        Entries(Reader::new(self.0, SUBJECT))
    }

    /// The value of the first entry with this name.
    #[inline]
    pub fn get(&self, name: &str) -> Option<Value<'a>> {
        self.iter().find_map(|(key, value)| (key == name.as_bytes()).then_some(value))
    }

    /// The entries as they are on the wire.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The validated items of a field array, without the length prefix.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Array<'a>(pub(crate) &'a [u8]);

impl<'a> Array<'a> {
    /// The array without items.
    pub const EMPTY: Self = Self(&[]);

    /// The values in wire order.
    #[inline]
    pub fn iter(&self) -> Items<'a> {
        Items(Reader::new(self.0, SUBJECT))
    }

    /// The items as they are on the wire.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Checks a run of values, each after a name if `named`, that may nest `levels` deep.
fn validate(bytes: &[u8], named: bool, levels: usize) -> Result<(), FieldError> {
    let levels = levels.checked_sub(1).ok_or(FieldError::NestedTooDeep)?;
    let mut reader = Reader::new(bytes, SUBJECT);
    while !reader.rest().is_empty() {
        if named {
            reader.shortstr()?;
        }
        match Value::read(&mut reader)? {
            Value::Table(table) => validate(table.0, true, levels)?,
            Value::Array(array) => validate(array.0, false, levels)?,
            _ => {}
        }
    }
    Ok(())
}

/// The iterator over a [`Table`].
#[derive(Clone, Debug)]
pub struct Entries<'a>(Reader<'a>);

impl<'a> Iterator for Entries<'a> {
    type Item = (&'a [u8], Value<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.0.shortstr().ok()?, Value::read(&mut self.0).ok()?))
    }
}

/// The iterator over an [`Array`].
#[derive(Clone, Debug)]
pub struct Items<'a>(Reader<'a>);

impl<'a> Iterator for Items<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Value::read(&mut self.0).ok()
    }
}

impl<'a> IntoIterator for Table<'a> {
    type Item = (&'a [u8], Value<'a>);
    type IntoIter = Entries<'a>;

    #[inline]
    fn into_iter(self) -> Entries<'a> {
        self.iter()
    }
}

impl<'a> IntoIterator for Array<'a> {
    type Item = Value<'a>;
    type IntoIter = Items<'a>;

    #[inline]
    fn into_iter(self) -> Items<'a> {
        self.iter()
    }
}

fn displayed(value: Value<'_>) -> impl fmt::Debug {
    fmt::from_fn(move |f| fmt::Display::fmt(&value, f))
}

impl fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.iter().map(|(name, value)| (displayed(Value::Text(name)), displayed(value)));
        f.debug_map().entries(entries).finish()
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(displayed)).finish()
    }
}
