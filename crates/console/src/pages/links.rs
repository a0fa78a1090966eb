//! Links and labels that several sections share.

use duemq_core::DEFAULT_EXCHANGE;
use serde_json::Value;

use crate::view::{Facts, Inline, Tone, format};
use crate::visit::Visit;

/// The default exchange has an empty name on the wire.
pub fn exchange_name(name: &str) -> &str {
    if name.is_empty() { DEFAULT_EXCHANGE } else { name }
}

/// The other way round.
pub fn wire_name(name: &str) -> &str {
    if name == DEFAULT_EXCHANGE { "" } else { name }
}

impl Visit {
    pub fn queue_link(&self, name: &str) -> Inline {
        Inline::link(name, self.about("/queue", name))
    }

    pub fn exchange_link(&self, name: &str) -> Inline {
        Inline::link(exchange_name(name), self.about("/exchange", exchange_name(name)))
    }

    pub fn policy_link(&self, name: &str) -> Inline {
        Inline::link(name, self.href("/policies", &[("filter", name)]))
    }
}

/// The first few of many names, and how many more there are.
pub fn some_of<'n>(names: impl ExactSizeIterator<Item = &'n str>, link: impl Fn(&str) -> Inline) -> Vec<Inline> {
    const MOST_SHOWN: usize = 3;
    let more = names.len().checked_sub(MOST_SHOWN).filter(|more| *more > 0);
    let more = more.map(|more| Inline::muted(format!("and {} more", format::count(more as u64))));
    names.take(MOST_SHOWN).map(link).chain(more).collect()
}

/// Like [`some_of`], within a sentence.
pub fn some_in_a_row<'n>(names: impl ExactSizeIterator<Item = &'n str>, link: impl Fn(&str) -> Inline) -> Inline {
    Inline::words(some_of(names, link).into_iter().flat_map(|part| ["·".into(), part]).skip(1))
}

/// A badge for each flag that is set.
pub fn flags<const N: usize>(flags: [(bool, &str); N]) -> Inline {
    Inline::words(flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, text)| Inline::badge(text, Tone::Neutral)))
}

/// Text as it is, and anything else as JSON.
pub fn value(value: &Value) -> Inline {
    const MOST_COLUMNS: usize = 2000;
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    Inline::code(format::shortened(&text, MOST_COLUMNS))
}

pub fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// An object as a form shows it, and takes it back.
pub fn to_edit(object: &Value) -> String {
    if entries(object).next().is_some() { format!("{object:#}") } else { String::new() }
}

/// An object in one cell.
pub fn pairs(object: &Value) -> Inline {
    Inline::lines(entries(object).map(|(name, it)| Inline::words([Inline::muted(Inline::name(name)), value(it)])))
}

impl Facts {
    pub fn with_entries<'a>(mut self, entries: impl Iterator<Item = (&'a String, &'a Value)>) -> Self {
        self.0.extend(entries.map(|(name, it)| (Inline::name(name), value(it))));
        self
    }
}
