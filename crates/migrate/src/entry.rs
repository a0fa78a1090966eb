//! Reads the entries of definitions and of the management API's lists.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

/// A vhost, and a name in it.
pub type Place = (String, String);
pub type Listing = BTreeMap<Place, Value>;

pub fn entries(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn listing(list: Value) -> Listing {
    let Value::Array(entries) = list else { return Listing::new() };
    entries.into_iter().map(|entry| (place(&entry), entry)).collect()
}

pub fn place(entry: &Value) -> Place {
    (text(entry, "vhost").into(), text(entry, "name").into())
}

pub fn describe_queue((vhost, name): &Place) -> String {
    format!("queue {name:?} in vhost {vhost:?}")
}

/// A field that should be text. A missing one is empty.
pub fn text<'v>(entry: &'v Value, field: &str) -> &'v str {
    entry[field].as_str().unwrap_or_default()
}

/// RabbitMQ writes some objects as lists of pairs.
pub fn object(value: Value) -> Map<String, Value> {
    match value {
        Value::Object(entries) => entries,
        pairs => serde_json::from_value::<Vec<(String, Value)>>(pairs).unwrap_or_default().into_iter().collect(),
    }
}
