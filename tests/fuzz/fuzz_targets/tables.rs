//! Field tables: a valid one can be shown, and its entries can be copied without loss.

#![no_main]

use duemq_wire::{Table, TableBuf};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(table) = Table::parse(bytes).map_err(|error| error.to_string()) {
        let copy = table.iter().fold(TableBuf::default(), |copy, (name, value)| copy.with(name, value));
        let copy = Table::parse(copy.as_table().as_bytes()).unwrap();
        assert_eq!((format!("{copy:?}"), copy.as_bytes().len()), (format!("{table:?}"), bytes.len()));
    }
});
