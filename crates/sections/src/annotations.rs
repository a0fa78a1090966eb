//! Message annotations as the headers that the broker reads and changes, and the way back.
//!
//! Each annotation whose name starts with `x-` has a header, in the same order. The broker keeps the order of the
//! headers that it leaves. So one pass over both tells which annotations it has left, and those keep their own types.

use std::collections::BTreeSet;

use duemq_fields::{Envelope, Properties, Table, TableBuf, Value};

use crate::message::take_section;
use crate::values::{short, with_field};
use crate::{Encoder, Item, Symbol, code};

/// More routing keys, as an annotation and as a header.
pub(crate) const CC: (&[u8], &[u8]) = (b"x-cc", b"CC");
/// A number below this is not taken for epoch milliseconds.
const LEAST_EPOCH_MS: i64 = 100_000_000_000;

#[inline]
fn header_name(key: Item<'_>) -> Option<&[u8]> {
    short(key.as_text()?).filter(|name| name.starts_with(b"x-")).map(|name| if name == CC.0 { CC.1 } else { name })
}

/// A time keeps its milliseconds. What has no field value comes as bytes, so that it is refused and not overlooked.
#[inline(always)]
fn with_header_value<T>(item: Item, mut take: impl FnMut(Value) -> T) -> T {
    match (item.as_timestamp(), item.code) {
        (Some(time @ LEAST_EPOCH_MS..), _) => take(Value::I64(time)),
        // Delays and ids are the common ones, and skip the call.
        (_, 0x81) => take(Value::I64(item.bits() as i64)),
        (_, 0xa1) => take(Value::Text(item.data)),
        _ => with_field(item, &mut take).unwrap_or_else(|| take(Value::Bytes(item.data))),
    }
}

#[inline]
pub(crate) fn push_headers(annotations: Item, headers: &mut TableBuf) {
    for (name, item) in annotations.pairs().filter_map(|(key, item)| Some((header_name(key)?, item))) {
        with_header_value(item, |value| headers.push(name, value));
    }
}

/// The headers for a checked map of annotations.
pub fn as_headers(annotations: Item) -> TableBuf {
    let mut headers = TableBuf::default();
    push_headers(annotations, &mut headers);
    headers
}

/// An envelope's annotations, and its other sections.
#[inline]
pub(crate) fn split_annotations(Envelope { mut head, .. }: Envelope<'_>) -> (Item<'_>, &[u8]) {
    (take_section(&mut head, code::MESSAGE_ANNOTATIONS).ok().flatten().unwrap_or(Item::NULL), head)
}

pub(crate) enum Annotation<'a> {
    /// As the client sent it: its key and its value.
    Own(Item<'a>, Item<'a>),
    /// A header that the broker has added or changed.
    Header(&'a [u8], Value<'a>),
}

/// Calls `take` with each annotation that a stored message has now.
#[inline]
pub(crate) fn for_each<'a>(published: Item<'a>, headers: Table<'a>, mut take: impl FnMut(Annotation<'a>)) {
    let mut headers = headers.iter().peekable();
    for (key, item) in published.pairs() {
        match header_name(key).map(|name| headers.next_if(|(own, _)| *own == name)) {
            Some(None) => {}
            Some(Some((name, value))) if !with_header_value(item, |published| published == value) => {
                take(Annotation::Header(name, value));
            }
            _ => take(Annotation::Own(key, item)),
        }
    }
    headers.for_each(|(name, value)| take(Annotation::Header(name, value)));
}

/// Appends one map with the entries of `newer` whose names start with `x-` and are wanted, then the others of `older`.
pub fn merge_annotations(out: &mut Vec<u8>, newer: Item, older: Item, is_wanted: impl Fn(&[u8]) -> bool) {
    let mut names = BTreeSet::new();
    Encoder::new(out).map(|map| {
        for (key, item) in newer.pairs() {
            if header_name(key).is_some_and(|name| is_wanted(name) && names.insert(name)) {
                // Some clients send strings, where the specification wants symbols.
                map.put(key.as_text().map(Symbol)).put(item);
            }
        }
        let kept = older.pairs().filter(|(key, _)| header_name(*key).is_none_or(|name| !names.contains(name)));
        kept.for_each(|(key, item)| _ = map.put(key).put(item));
    });
}

/// The raw properties of a stored message once it has these annotations, which [`merge_annotations`] wrote.
pub fn annotate(properties: &Properties, annotations: &[u8]) -> Vec<u8> {
    let added = Item::split(annotations).map_or(Item::NULL, |(map, _)| map);
    let (mut head, mut raw) = (Vec::new(), Vec::new());
    let mut headers = match properties.envelope.map(split_annotations) {
        Some((published, rest)) => {
            Encoder::new(&mut head).descriptor(code::MESSAGE_ANNOTATIONS);
            merge_annotations(&mut head, added, published, |_| true);
            head.extend_from_slice(rest);
            as_headers(added)
        }
        None => crate::as_table(added),
    };
    let names: BTreeSet<_> = added.pairs().filter_map(|(key, _)| header_name(key)).collect();
    let kept = properties.headers.unwrap_or_default().iter().filter(|(name, _)| !names.contains(name));
    kept.for_each(|(name, value)| headers.push(name, value));
    let envelope = properties.envelope.map(|envelope| Envelope { head: &head, ..envelope });
    Properties { headers: Some(headers.as_table()), envelope, ..*properties }.write(&mut raw);
    raw
}
