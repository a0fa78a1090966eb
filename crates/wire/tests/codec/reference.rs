//! Random values in the types of `amq-protocol`, and the bytes that it makes of them.

use amq_protocol::frame::{AMQPFrame, WriteContext, gen_frame};
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable};
use duemq_wire::{ArrayBuf, TableBuf, Value};
use proptest::collection::vec;
use proptest::prelude::*;

pub fn encode(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(Vec::new())).unwrap().write
}

pub fn any_table() -> impl Strategy<Value = FieldTable> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(AMQPValue::Boolean),
        any::<i8>().prop_map(AMQPValue::ShortShortInt),
        any::<u8>().prop_map(AMQPValue::ShortShortUInt),
        any::<i16>().prop_map(AMQPValue::ShortInt),
        any::<u16>().prop_map(AMQPValue::ShortUInt),
        any::<i32>().prop_map(AMQPValue::LongInt),
        any::<u32>().prop_map(AMQPValue::LongUInt),
        any::<i64>().prop_map(AMQPValue::LongLongInt),
        any::<f32>().prop_map(AMQPValue::Float),
        any::<f64>().prop_map(AMQPValue::Double),
        any::<(u8, u32)>().prop_map(|(scale, value)| AMQPValue::DecimalValue(DecimalValue { scale, value })),
        vec(any::<u8>(), 0..20).prop_map(|bytes| AMQPValue::LongString(bytes.into())),
        vec(any::<u8>(), 0..20).prop_map(|bytes| AMQPValue::ByteArray(bytes.into())),
        any::<u64>().prop_map(AMQPValue::Timestamp),
        Just(AMQPValue::Void),
    ];
    table_of(leaf.prop_recursive(3, 20, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(|items| AMQPValue::FieldArray(items.into())),
            table_of(inner).prop_map(AMQPValue::FieldTable),
        ]
    }))
}

fn table_of(values: impl Strategy<Value = AMQPValue>) -> impl Strategy<Value = FieldTable> {
    vec(("[a-z-]{0,8}", values), 0..6).prop_map(|entries| {
        let mut table = FieldTable::default();
        for (name, value) in entries {
            table.insert(name.into(), value);
        }
        table
    })
}

/// Builds the same table with `TableBuf`.
pub fn our_table(theirs: &FieldTable) -> TableBuf {
    let mut table = TableBuf::default();
    for (name, value) in theirs.inner() {
        with_our_value(value, &mut |value| table.push(name.as_str(), value));
    }
    table
}

pub fn with_our_value(theirs: &AMQPValue, take: &mut dyn FnMut(Value<'_>)) {
    match theirs {
        AMQPValue::Boolean(set) => take(Value::Bool(*set)),
        AMQPValue::ShortShortInt(n) => take(Value::I8(*n)),
        AMQPValue::ShortShortUInt(n) => take(Value::U8(*n)),
        AMQPValue::ShortInt(n) => take(Value::I16(*n)),
        AMQPValue::ShortUInt(n) => take(Value::U16(*n)),
        AMQPValue::LongInt(n) => take(Value::I32(*n)),
        AMQPValue::LongUInt(n) => take(Value::U32(*n)),
        AMQPValue::LongLongInt(n) => take(Value::I64(*n)),
        AMQPValue::Float(n) => take(Value::F32(*n)),
        AMQPValue::Double(n) => take(Value::F64(*n)),
        AMQPValue::DecimalValue(n) => take(Value::Decimal { scale: n.scale, value: n.value.cast_signed() }),
        AMQPValue::LongString(text) => take(Value::Text(text.as_bytes())),
        AMQPValue::ByteArray(bytes) => take(Value::Bytes(bytes.as_slice())),
        AMQPValue::Timestamp(seconds) => take(Value::Timestamp(*seconds)),
        AMQPValue::FieldTable(table) => take(Value::Table(our_table(table).as_table())),
        AMQPValue::FieldArray(items) => {
            let mut array = ArrayBuf::default();
            items.as_slice().iter().for_each(|item| with_our_value(item, &mut |value| array.push(value)));
            take(Value::Array(array.as_array()));
        }
        AMQPValue::Void => take(Value::Void),
        AMQPValue::ShortString(_) => unreachable!("RabbitMQ has no short strings in tables"),
    }
}
