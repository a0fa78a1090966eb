//! Converts values between the two protocols, as RabbitMQ does.

use duemq_fields::{ArrayBuf, Table, TableBuf, Value};

use crate::{Binary, Encode, Encoder, Item, Symbol, Text, Timestamp};

/// A longer string of AMQP 0-9-1 is taken for binary without a look.
const MOST_SCANNED_BYTES: usize = 4096;

/// As UUIDs are commonly written.
pub(crate) fn uuid_text(uuid: u128) -> String {
    let digits = format!("{uuid:032x}");
    [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-")
}

/// Calls `take` with the field value for a checked item. Decimals, characters and described values have none.
#[inline]
pub(crate) fn with_field<T>(item: Item, take: impl FnOnce(Value) -> T) -> Option<T> {
    let signed = || item.as_signed().unwrap_or(0);
    Some(match item.code {
        0x40 => take(Value::Void),
        0x41 | 0x42 | 0x56 => take(Value::Bool(item.as_bool()?)),
        0x50 => take(Value::U8(item.bits() as u8)),
        0x60 => take(Value::U16(item.bits() as u16)),
        0x43 | 0x52 | 0x70 => take(Value::U32(item.bits() as u32)),
        0x44 | 0x53 | 0x80 => take(Value::I64(item.bits().try_into().unwrap_or(i64::MAX))),
        0x51 => take(Value::I8(signed() as i8)),
        0x61 => take(Value::I16(signed() as i16)),
        0x54 | 0x71 => take(Value::I32(signed() as i32)),
        0x55 | 0x81 => take(Value::I64(signed())),
        0x72 => take(Value::F32(f32::from_bits(item.bits() as u32))),
        0x82 => take(Value::F64(f64::from_bits(item.bits()))),
        0x83 => take(Value::Timestamp(item.as_timestamp()?.max(0) as u64 / 1000)),
        0x98 => take(Value::Text(uuid_text(item.as_uuid()?).as_bytes())),
        0xa0..=0xbf => take(Value::Text(item.data)),
        _ if item.is_map() => take(Value::Table(as_table(item).as_table())),
        _ if item.is_list() || item.is_array() => take(Value::Array(as_array(item).as_array())),
        _ => return None,
    })
}

fn as_array(list: Item) -> ArrayBuf {
    let mut array = ArrayBuf::default();
    list.items().for_each(|item| _ = with_field(item, |value| array.push(value)));
    array
}

/// The entries of a checked map that a field table can hold.
pub fn as_table(map: Item) -> TableBuf {
    let mut table = TableBuf::default();
    for (name, item) in map.pairs().filter_map(|(key, item)| Some((short(key.as_text()?)?, item))) {
        with_field(item, |value| table.push(name, value));
    }
    table
}

/// The text, if it fits in a short string.
pub(crate) fn short(text: &[u8]) -> Option<&[u8]> {
    (text.len() <= 255).then_some(text)
}

/// Appends a table as a map with strings as its keys.
pub fn write_table(out: &mut Encoder, table: Table) {
    out.map(|map| table.iter().for_each(|(name, value)| _ = map.put(Text(name)).put(value)));
}

pub(crate) fn is_text(bytes: &[u8]) -> bool {
    bytes.len() <= MOST_SCANNED_BYTES && !bytes.contains(&0) && str::from_utf8(bytes).is_ok()
}

pub(crate) fn timestamp(seconds: u64) -> Timestamp {
    Timestamp(i64::try_from(seconds).unwrap_or(i64::MAX).saturating_mul(1000))
}

impl Encode for Value<'_> {
    fn encode(self, out: &mut Encoder) {
        match self {
            Self::Void => Item::NULL.encode(out),
            Self::Bool(set) => set.encode(out),
            Self::U8(number) => number.encode(out),
            Self::U16(number) => number.encode(out),
            Self::U32(number) => number.encode(out),
            Self::I8(number) => out.fixed(0x51, number.to_be_bytes()),
            Self::I16(number) => out.fixed(0x61, number.to_be_bytes()),
            Self::I32(number) => out.fixed(0x71, number.to_be_bytes()),
            Self::I64(number) => number.encode(out),
            Self::F32(number) => out.fixed(0x72, number.to_be_bytes()),
            Self::F64(number) => out.fixed(0x82, number.to_be_bytes()),
            Self::Decimal { scale, value } => Self::F64(f64::from(value) / 10f64.powi(scale.into())).encode(out),
            Self::Text(text) if is_text(text) => Text(text).encode(out),
            Self::Text(bytes) | Self::Bytes(bytes) => Binary(bytes).encode(out),
            Self::Timestamp(seconds) => timestamp(seconds).encode(out),
            Self::Array(array) => _ = out.list(|list| array.iter().for_each(|value| value.encode(list))),
            Self::Table(table) => {
                out.map(|map| table.iter().for_each(|(name, value)| _ = map.put(Symbol(name)).put(value)));
            }
        }
    }
}
