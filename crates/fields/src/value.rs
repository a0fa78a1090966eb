//! The values in field tables and arrays, with RabbitMQ's type letters, which differ from the specification's.

use std::fmt;

use crate::primitive::{Reader, Writer};
use crate::{Array, FieldError, Table};

/// A field value, in the type that it has on the wire.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    /// `value` divided by ten to the power of `scale`.
    Decimal {
        scale: u8,
        value: i32,
    },
    /// A long string, which need not be UTF-8.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Array(Array<'a>),
    /// Seconds since the epoch.
    Timestamp(u64),
    Table(Table<'a>),
    Void,
}

impl<'a> Value<'a> {
    /// The value of any of the integer types.
    #[inline]
    pub fn as_integer(&self) -> Option<i64> {
        match *self {
            Self::I8(n) => Some(n.into()),
            Self::U8(n) => Some(n.into()),
            Self::I16(n) => Some(n.into()),
            Self::U16(n) => Some(n.into()),
            Self::I32(n) => Some(n.into()),
            Self::U32(n) => Some(n.into()),
            Self::I64(n) => Some(n),
            _ => None,
        }
    }

    /// The bytes of a long string. A byte array is not text.
    #[inline]
    pub fn as_text(&self) -> Option<&'a [u8]> {
        match *self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The name of the type in RabbitMQ's error texts.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Bool(_) => "bool",
            Self::I8(_) => "byte",
            Self::U8(_) => "unsignedbyte",
            Self::I16(_) => "short",
            Self::U16(_) => "unsignedshort",
            Self::I32(_) => "signedint",
            Self::U32(_) => "unsignedint",
            Self::I64(_) => "long",
            Self::F32(_) => "float",
            Self::F64(_) => "double",
            Self::Decimal { .. } => "decimal",
            Self::Text(_) => "longstr",
            Self::Bytes(_) => "binary",
            Self::Array(_) => "array",
            Self::Timestamp(_) => "timestamp",
            Self::Table(_) => "table",
            Self::Void => "void",
        }
    }

    /// Reads one value without looking inside a table or an array: validating those is up to the caller.
    #[inline]
    pub(crate) fn read(reader: &mut Reader<'a>) -> Result<Self, FieldError> {
        Ok(match reader.octet()? {
            b't' => Self::Bool(reader.octet()? != 0),
            b'b' => Self::I8(i8::from_be_bytes(reader.fixed()?)),
            b'B' => Self::U8(reader.octet()?),
            b's' => Self::I16(i16::from_be_bytes(reader.fixed()?)),
            b'u' => Self::U16(reader.short()?),
            b'I' => Self::I32(i32::from_be_bytes(reader.fixed()?)),
            b'i' => Self::U32(reader.long()?),
            // `L` is the specification's letter, and some clients send it. RabbitMQ takes both as signed.
            b'l' | b'L' => Self::I64(i64::from_be_bytes(reader.fixed()?)),
            b'f' => Self::F32(f32::from_be_bytes(reader.fixed()?)),
            b'd' => Self::F64(f64::from_be_bytes(reader.fixed()?)),
            b'D' => Self::Decimal { scale: reader.octet()?, value: i32::from_be_bytes(reader.fixed()?) },
            b'S' => Self::Text(reader.longstr()?),
            b'x' => Self::Bytes(reader.longstr()?),
            b'A' => Self::Array(Array(reader.longstr()?)),
            b'T' => Self::Timestamp(reader.longlong()?),
            b'F' => Self::Table(Table(reader.longstr()?)),
            b'V' => Self::Void,
            other => return Err(FieldError::UnknownFieldType(other)),
        })
    }

    #[inline]
    pub(crate) fn write(self, writer: &mut Writer<'_>) {
        match self {
            Self::Bool(set) => writer.octet(b't').octet(set.into()),
            Self::I8(n) => writer.octet(b'b').raw(&n.to_be_bytes()),
            Self::U8(n) => writer.octet(b'B').octet(n),
            Self::I16(n) => writer.octet(b's').raw(&n.to_be_bytes()),
            Self::U16(n) => writer.octet(b'u').short(n),
            Self::I32(n) => writer.octet(b'I').raw(&n.to_be_bytes()),
            Self::U32(n) => writer.octet(b'i').long(n),
            Self::I64(n) => writer.octet(b'l').raw(&n.to_be_bytes()),
            Self::F32(n) => writer.octet(b'f').raw(&n.to_be_bytes()),
            Self::F64(n) => writer.octet(b'd').raw(&n.to_be_bytes()),
            Self::Decimal { scale, value } => writer.octet(b'D').octet(scale).raw(&value.to_be_bytes()),
            Self::Text(text) => writer.octet(b'S').longstr(text),
            Self::Bytes(bytes) => writer.octet(b'x').longstr(bytes),
            Self::Array(array) => writer.octet(b'A').longstr(array.as_bytes()),
            Self::Timestamp(seconds) => writer.octet(b'T').longlong(seconds),
            Self::Table(table) => writer.octet(b'F').table(table),
            Self::Void => writer.octet(b'V'),
        };
    }
}

/// For error texts. Strings come without quotes, and with whatever is not printable escaped.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool(set) => write!(f, "{set}"),
            Self::I8(n) => write!(f, "{n}"),
            Self::U8(n) => write!(f, "{n}"),
            Self::I16(n) => write!(f, "{n}"),
            Self::U16(n) => write!(f, "{n}"),
            Self::I32(n) => write!(f, "{n}"),
            Self::U32(n) => write!(f, "{n}"),
            Self::I64(n) => write!(f, "{n}"),
            Self::F32(n) => write!(f, "{n:?}"),
            Self::F64(n) => write!(f, "{n:?}"),
            Self::Decimal { scale, value } => write!(f, "{value}e-{scale}"),
            Self::Text(bytes) | Self::Bytes(bytes) => bytes
                .utf8_chunks()
                .try_for_each(|chunk| write!(f, "{}{}", chunk.valid().escape_debug(), chunk.invalid().escape_ascii())),
            Self::Array(array) => write!(f, "{array:?}"),
            Self::Timestamp(seconds) => write!(f, "{seconds}"),
            Self::Table(table) => write!(f, "{table:?}"),
            Self::Void => f.write_str("void"),
        }
    }
}
