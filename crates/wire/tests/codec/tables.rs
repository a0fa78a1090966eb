//! Field tables: reading, keeping and showing them.

use duemq_wire::{ArrayBuf, FieldError, MAX_NESTING, Table, TableBuf, Value};
use proptest::prelude::*;

use crate::reference::{any_table, our_table, with_our_value};
use crate::seeded;

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn every_value_is_read_back_in_its_own_type(theirs in any_table()) {
        let owned = our_table(&theirs);
        let table = Table::parse(owned.as_table().as_bytes())?;
        prop_assert_eq!(table.iter().count(), theirs.inner().len());
        for (name, value) in theirs.inner() {
            with_our_value(value, &mut |value| assert_eq!(table.get(name.as_str()), Some(value)));
        }
    }

    #[test]
    fn a_table_survives_serde(theirs in any_table()) {
        let table = our_table(&theirs);
        prop_assert_eq!(serde_json::from_str::<TableBuf>(&serde_json::to_string(&table)?)?, table);
    }
}

#[test]
fn a_damaged_table_is_not_deserialized() {
    let error = serde_json::from_str::<TableBuf>("[1, 97, 63]").unwrap_err();
    assert!(error.to_string().contains("unknown field type '?'"), "{error}");
}

#[test]
fn entries_keep_their_order_and_the_first_of_a_name_wins() {
    let table = TableBuf::default().with("b", Value::U8(1)).with("a", Value::Void).with("b", Value::U8(2));
    assert!(table.as_table().iter().map(|(name, _)| name).eq([b"b", b"a", b"b"]));
    assert_eq!(table.as_table().get("b"), Some(Value::U8(1)));
}

#[test]
fn the_specifications_letter_for_a_long_integer_is_accepted() {
    let table = Table::parse(b"\x01nL\xff\xff\xff\xff\xff\xff\xff\xfe").unwrap();
    assert_eq!(table.get("n").and_then(|value| value.as_integer()), Some(-2));
}

#[test]
fn nesting_is_accepted_up_to_the_limit() {
    let nested = |levels| {
        let array =
            (2..levels).fold(ArrayBuf::default(), |inner, _| ArrayBuf::default().with(Value::Array(inner.as_array())));
        let table = TableBuf::default().with("a", Value::Array(array.as_array()));
        Table::parse(table.as_table().as_bytes()).map(drop)
    };
    assert_eq!((nested(MAX_NESTING), nested(MAX_NESTING + 1)), (Ok(()), Err(FieldError::NestedTooDeep)));
}

#[test]
fn a_value_in_an_error_text_cannot_break_the_line() {
    let table = TableBuf::default().with("k\n", Value::Text(b"\xc3\xa9\x1b\xff")).with("n", Value::I32(-5));
    assert_eq!(Value::Table(table.as_table()).to_string(), r"{k\n: é\u{1b}\xff, n: -5}");
}
