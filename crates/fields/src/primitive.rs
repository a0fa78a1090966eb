//! Reading and writing the primitive fields that methods, properties and tables are made of.
//!
//! `Reader` and `Writer` each have one function per field type of the specification, under the same name,
//! so that a macro can declare a layout once for both directions.

use crate::{Envelope, FieldError, Table};

/// The Rust type of a field type.
#[macro_export]
macro_rules! field_type {
    (bit, $a:lifetime) => { bool };
    (octet, $a:lifetime) => { u8 };
    (short, $a:lifetime) => { u16 };
    (long, $a:lifetime) => { u32 };
    (longlong, $a:lifetime) => { u64 };
    (shortstr, $a:lifetime) => { &$a [u8] };
    (longstr, $a:lifetime) => { &$a [u8] };
    (table, $a:lifetime) => { $crate::Table<$a> };
    (envelope, $a:lifetime) => { $crate::Envelope<$a> };
}

/// Takes fields from the front of a slice.
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
    /// What is being read, for error texts.
    subject: &'static str,
    /// The octet that holds the current run of bits.
    bits: u8,
    /// The next bit of that octet, or 0 outside a run.
    mask: u8,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], subject: &'static str) -> Self {
        Self { rest: bytes, subject, bits: 0, mask: 0 }
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub fn finish(self) -> Result<(), FieldError> {
        if self.rest.is_empty() { Ok(()) } else { Err(FieldError::TrailingBytes(self.subject)) }
    }

    #[inline]
    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N], FieldError> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(FieldError::Truncated(self.subject))?;
        self.rest = rest;
        self.mask = 0;
        Ok(*bytes)
    }

    #[inline]
    fn take(&mut self, len: usize) -> Result<&'a [u8], FieldError> {
        let (bytes, rest) = self.rest.split_at_checked(len).ok_or(FieldError::Truncated(self.subject))?;
        self.rest = rest;
        Ok(bytes)
    }

    #[inline]
    pub fn bit(&mut self) -> Result<bool, FieldError> {
        if self.mask == 0 {
            self.bits = self.octet()?;
            self.mask = 1;
        }
        let set = self.bits & self.mask != 0;
        self.mask <<= 1;
        Ok(set)
    }

    #[inline]
    pub fn octet(&mut self) -> Result<u8, FieldError> {
        self.fixed().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn short(&mut self) -> Result<u16, FieldError> {
        self.fixed().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn long(&mut self) -> Result<u32, FieldError> {
        self.fixed().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn longlong(&mut self) -> Result<u64, FieldError> {
        self.fixed().map(u64::from_be_bytes)
    }

    #[inline]
    pub fn shortstr(&mut self) -> Result<&'a [u8], FieldError> {
        let len = self.octet()?;
        self.take(len.into())
    }

    #[inline]
    pub fn longstr(&mut self) -> Result<&'a [u8], FieldError> {
        let len = self.long()?;
        self.take(len as usize)
    }

    #[inline]
    pub fn table(&mut self) -> Result<Table<'a>, FieldError> {
        Table::parse(self.longstr()?)
    }

    #[inline]
    pub fn envelope(&mut self) -> Result<Envelope<'a>, FieldError> {
        Ok(Envelope { framing: self.octet()?, head: self.longstr()? })
    }
}

/// Appends fields to a buffer.
pub struct Writer<'o> {
    out: &'o mut Vec<u8>,
    /// The next bit of the buffer's last octet, or 0 outside a run of bits.
    mask: u8,
}

impl<'o> Writer<'o> {
    #[inline]
    pub fn new(out: &'o mut Vec<u8>) -> Self {
        Self { out, mask: 0 }
    }

    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.out.extend_from_slice(bytes);
        self.mask = 0;
        self
    }

    #[inline]
    pub fn bit(&mut self, set: bool) -> &mut Self {
        if self.mask == 0 {
            self.octet(set.into());
            self.mask = 1;
        } else if set && let Some(bits) = self.out.last_mut() {
            *bits |= self.mask;
        }
        self.mask <<= 1;
        self
    }

    #[inline]
    pub fn octet(&mut self, value: u8) -> &mut Self {
        self.raw(&[value])
    }

    #[inline]
    pub fn short(&mut self, value: u16) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    #[inline]
    pub fn long(&mut self, value: u32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    #[inline]
    pub fn longlong(&mut self, value: u64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    /// Cuts the text at 255 bytes, the most that its length octet can tell.
    #[inline]
    pub fn shortstr(&mut self, text: &[u8]) -> &mut Self {
        let len = u8::try_from(text.len()).unwrap_or(u8::MAX);
        self.octet(len).raw(&text[..len.into()])
    }

    /// Cuts the text at 4 GiB, the most that its length field can tell.
    #[inline]
    pub fn longstr(&mut self, text: &[u8]) -> &mut Self {
        let len = u32::try_from(text.len()).unwrap_or(u32::MAX);
        self.long(len).raw(&text[..len as usize])
    }

    #[inline]
    pub fn table(&mut self, table: Table<'_>) -> &mut Self {
        self.longstr(table.as_bytes())
    }

    #[inline]
    pub fn envelope(&mut self, envelope: Envelope<'_>) -> &mut Self {
        self.octet(envelope.framing).longstr(envelope.head)
    }
}
