//! Between JSON and AMQP's tables and properties, and the lenient forms that RabbitMQ's API takes.

use std::fmt::Display;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use duemq_fields::{ArrayBuf, MAX_NESTING, Properties, Table, TableBuf, Value as Field};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::error::invalid;
use crate::{Error, Result};

/// More than the largest frame has room for. A small value takes up to a hundred times its text once it is read.
const MOST_VALUES: usize = 200_000;

/// Reads a request. No text at all stands for an empty object.
pub fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    parse_within(bytes, MOST_VALUES)
}

/// Each value but the outermost follows a bracket or a comma that is not in a string. An empty list counts twice.
fn count_values(text: &[u8]) -> usize {
    let (mut count, mut in_string, mut bytes) = (0, false, text.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'{' | b'[' | b',' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

pub(crate) fn parse_within<'a, T: Deserialize<'a>>(bytes: &'a [u8], most_values: usize) -> Result<T> {
    if bytes.len() > most_values && count_values(bytes) > most_values {
        invalid!("the JSON has more than the {most_values} values that this request may have");
    }
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        invalid!("not_json: the text is UTF-16; save it as UTF-8");
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let text = if bytes.trim_ascii().is_empty() { b"{}" } else { bytes };
    if !text.trim_ascii_start().starts_with(b"{") {
        invalid!("not_json: expected a JSON object");
    }
    let mut reader = serde_json::Deserializer::from_slice(text);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| match error.inner().is_data() {
        true => Error::Invalid(error.to_string()),
        false => Error::Invalid(format!("not_json: {}", error.inner())),
    })?;
    reader.end().map_err(|error| Error::Invalid(format!("not_json: {error}")))?;
    Ok(value)
}

pub(crate) fn text(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => format!("Not UTF-8, base64 is: {}", BASE64_STANDARD.encode(bytes)),
    }
}

pub(crate) fn from_table(table: Table) -> Value {
    Value::Object(table.iter().map(|(name, value)| (text(name), from_field(value))).collect())
}

pub(crate) fn from_field(field: Field) -> Value {
    match field {
        Field::Bool(set) => set.into(),
        Field::F32(number) => number.into(),
        Field::F64(number) => number.into(),
        Field::Decimal { scale, value } => (f64::from(value) / 10f64.powi(scale.into())).into(),
        Field::Text(bytes) | Field::Bytes(bytes) => text(bytes).into(),
        Field::Array(items) => items.iter().map(from_field).collect(),
        Field::Timestamp(seconds) => seconds.into(),
        Field::Table(table) => from_table(table),
        other => other.as_integer().into(),
    }
}

/// An object's entries. Erlang writes an empty object as `[]`.
fn entries<'v>(what: &str, value: &'v Value) -> Result<impl Iterator<Item = (&'v String, &'v Value)> + use<'v>> {
    if !(value.is_object() || value.is_null() || value.as_array().is_some_and(Vec::is_empty)) {
        invalid!("'{what}' must be a JSON object");
    }
    Ok(value.as_object().into_iter().flatten())
}

/// `what` is the name of the field, for the error.
pub fn to_table(what: &str, value: &Value) -> Result<TableBuf> {
    nested_table(what, value, 1)
}

pub(crate) fn push_field(table: &mut TableBuf, name: &str, value: &Value) -> Result<()> {
    with_field(name, value, 1, &mut |field| table.push(name, field))
}

fn nested_table(what: &str, value: &Value, depth: usize) -> Result<TableBuf> {
    let mut table = TableBuf::default();
    for (name, value) in entries(what, value)? {
        let name = short(format_args!("a name in '{what}'"), name)?;
        with_field(what, value, depth, &mut |field| table.push(name, field))?;
    }
    Ok(table)
}

fn with_field(what: &str, value: &Value, depth: usize, take: &mut dyn FnMut(Field)) -> Result<()> {
    match value {
        Value::Array(_) | Value::Object(_) if depth >= MAX_NESTING => {
            invalid!("'{what}' is nested deeper than {MAX_NESTING} levels")
        }
        Value::Null => take(Field::Void),
        Value::Bool(set) => take(Field::Bool(*set)),
        Value::Number(n) => take(n.as_i64().map_or_else(|| Field::F64(n.as_f64().unwrap_or_default()), Field::I64)),
        Value::String(text) => take(Field::Text(text.as_bytes())),
        Value::Object(_) => take(Field::Table(nested_table(what, value, depth + 1)?.as_table())),
        Value::Array(items) => {
            let mut array = ArrayBuf::default();
            items.iter().try_for_each(|item| with_field(what, item, depth + 1, &mut |field| array.push(field)))?;
            take(Field::Array(array.as_array()));
        }
    }
    Ok(())
}

/// Text that fits in an AMQP short string.
pub fn short(what: impl Display, text: &str) -> Result<&[u8]> {
    match text.len() {
        ..=255 => Ok(text.as_bytes()),
        length => invalid!("{what} may have 255 bytes at most, and this one has {length}"),
    }
}

/// RabbitMQ takes line breaks out of a name that is declared, as one read from a file may have.
pub(crate) fn one_line(name: &str) -> String {
    name.replace(['\r', '\n'], "")
}

/// Checks the name of something new that the core takes as it comes.
pub(crate) fn check_name(kind: &str, name: &str) -> Result<()> {
    if name.is_empty() {
        invalid!("a {kind} needs a name");
    }
    short(format_args!("a {kind}'s name"), name).map(drop)
}

pub(crate) fn text_properties<'p, 'a>(all: &'p mut Properties<'a>) -> [(&'static str, &'p mut Option<&'a [u8]>); 10] {
    [
        ("content_type", &mut all.content_type),
        ("content_encoding", &mut all.content_encoding),
        ("correlation_id", &mut all.correlation_id),
        ("reply_to", &mut all.reply_to),
        ("expiration", &mut all.expiration),
        ("message_id", &mut all.message_id),
        ("type", &mut all.kind),
        ("user_id", &mut all.user_id),
        ("app_id", &mut all.app_id),
        ("cluster_id", &mut all.cluster_id),
    ]
}

pub(crate) fn from_properties(mut properties: Properties) -> Value {
    let others = [
        ("headers", properties.headers.map(from_table)),
        ("delivery_mode", properties.delivery_mode.map(Value::from)),
        ("priority", properties.priority.map(Value::from)),
        ("timestamp", properties.timestamp.map(Value::from)),
    ];
    let texts = text_properties(&mut properties).map(|(name, value)| (name, value.map(|it| text(it).into())));
    let set = texts.into_iter().chain(others).filter_map(|(name, value)| Some((name.to_owned(), value?)));
    Value::Object(set.collect::<Map<_, _>>())
}

/// Refuses the first name that is not known, where DueMQ's own interfaces would otherwise do less than they were told.
pub fn check_known<'n>(
    kind: &str,
    mut given: impl Iterator<Item = &'n String>,
    known: &[impl AsRef<str>],
) -> Result<()> {
    let Some(unknown) = given.find(|name| !known.iter().any(|known| known.as_ref() == *name)) else { return Ok(()) };
    let known = known.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    let known = if known.is_empty() { "none" } else { &known };
    let unknown = &unknown[..unknown.floor_char_boundary(255)];
    invalid!("unknown {kind} '{}'; this request takes {known}", unknown.escape_debug())
}

/// Refuses a name that [`to_properties`] would ignore.
pub fn check_property_names(given: &Value) -> Result<()> {
    let texts = text_properties(&mut Properties::default()).map(|(name, _)| name);
    let known = [&texts[..], &["headers", "delivery_mode", "priority", "timestamp"]].concat();
    check_known("property", entries("properties", given)?.map(|(name, _)| name), &known)
}

/// The wire form. Names that are no property are ignored, as in RabbitMQ.
pub fn to_properties(given: &Value) -> Result<Vec<u8>> {
    let _ = entries("properties", given)?;
    let get = |name: &str| given.get(name).filter(|value| !value.is_null());
    let number = |name: &str, most: u64| {
        let read = |value: &Value| value.as_u64().or_else(|| value.as_str()?.parse().ok()).filter(|n| *n <= most);
        let wrong = || Error::Invalid(format!("property '{name}' must be an integer from 0 to {most}"));
        get(name).map(|value| read(value).ok_or_else(wrong)).transpose()
    };
    let headers = get("headers").map(|headers| to_table("headers", headers)).transpose()?;
    let mut properties = Properties {
        headers: headers.as_ref().map(TableBuf::as_table),
        delivery_mode: number("delivery_mode", 255)?.map(|mode| mode as u8),
        priority: number("priority", 255)?.map(|priority| priority as u8),
        timestamp: number("timestamp", u64::MAX)?,
        ..Properties::default()
    };
    for (name, slot) in text_properties(&mut properties) {
        *slot = match get(name) {
            None => None,
            Some(Value::String(text)) => Some(short(format_args!("property '{name}'"), text)?),
            Some(_) => invalid!("property '{name}' must be a string"),
        };
    }
    let mut raw = Vec::new();
    properties.write(&mut raw);
    Ok(raw)
}

/// A boolean, also in quotes.
pub fn flag<'de, D: Deserializer<'de>>(reader: D) -> std::result::Result<bool, D::Error> {
    let value = Value::deserialize(reader)?;
    let flag = value.as_bool().or_else(|| value.as_str()?.to_lowercase().parse().ok());
    flag.ok_or_else(|| D::Error::custom(format!("expected true or false, got {value}")))
}

pub(crate) fn optional_flag<'de, D: Deserializer<'de>>(reader: D) -> std::result::Result<Option<bool>, D::Error> {
    Option::<Value>::deserialize(reader)?.map(flag).transpose().map_err(D::Error::custom)
}

/// An integer, also in quotes.
pub(crate) fn integer<'de, D: Deserializer<'de>, T: TryFrom<i64>>(reader: D) -> std::result::Result<T, D::Error> {
    let value = Value::deserialize(reader)?;
    let number = value.as_i64().or_else(|| value.as_str()?.parse().ok()).and_then(|n| n.try_into().ok());
    number.ok_or_else(|| D::Error::custom(format!("expected a whole number in range, got {value}")))
}

/// A list of tags, or one text with commas between them.
pub(crate) fn tags<'de, D: Deserializer<'de>>(reader: D) -> std::result::Result<Option<Vec<String>>, D::Error> {
    let tags: Vec<String> = match Value::deserialize(reader)? {
        Value::Null => return Ok(None),
        Value::String(text) => text.split(',').map(String::from).collect(),
        list => serde_json::from_value(list).map_err(|_| D::Error::custom("expected a string or a list of strings"))?,
    };
    Ok(Some(tags.iter().map(|tag| tag.trim().to_owned()).filter(|tag| !tag.is_empty()).collect()))
}

pub(crate) fn yes() -> bool {
    true
}

/// Older exports write an object as a list of pairs.
pub(crate) fn as_object(value: Value) -> Value {
    match serde_json::from_value::<Vec<(String, Value)>>(value.clone()) {
        Ok(pairs) => pairs.into_iter().collect(),
        Err(_) => value,
    }
}
