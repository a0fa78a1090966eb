//! Matching in a headers exchange.

use duemq_fields::{Table, Value};

use crate::arguments::equivalent;
use crate::error::{Result, quoted, refuse};

/// A message's headers by name. Of several with one name, the first counts.
pub(crate) struct SortedHeaders<'a>(Vec<(&'a [u8], Value<'a>)>);

impl<'a> SortedHeaders<'a> {
    pub fn of(headers: Table<'a>) -> Self {
        let mut all = Vec::from_iter(headers.iter());
        all.sort_by_key(|(name, _)| *name);
        all.dedup_by_key(|(name, _)| *name);
        Self(all)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, name: &[u8]) -> Option<Value<'a>> {
        self.0.binary_search_by_key(&name, |(own, _)| own).ok().map(|at| self.0[at].1)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct MatchMode {
    any: bool,
    /// Whether arguments that start with `x-` take part.
    with_x: bool,
}

impl MatchMode {
    pub fn of(arguments: Table) -> Result<Self> {
        let (any, with_x) = match arguments.get("x-match") {
            None | Some(Value::Text(b"all")) => (false, false),
            Some(Value::Text(b"any")) => (true, false),
            Some(Value::Text(b"all-with-x")) => (false, true),
            Some(Value::Text(b"any-with-x")) => (true, true),
            Some(other) => {
                refuse!(Invalid, "invalid x-match {}: expected all, any, all-with-x or any-with-x", quoted(other))
            }
        };
        Ok(Self { any, with_x })
    }

    /// An argument without a value asks only that the header is there.
    pub fn matches(self, arguments: Table, headers: &SortedHeaders, compared: &mut usize) -> bool {
        let mut results = arguments
            .iter()
            .filter(|(name, _)| *name != b"x-match" && (self.with_x || !name.starts_with(b"x-")))
            .inspect(|_| *compared += 1)
            .map(|(name, wanted)| {
                headers.get(name).is_some_and(|value| wanted == Value::Void || equivalent(wanted, value))
            });
        if self.any { results.any(|matched| matched) } else { results.all(|matched| matched) }
    }
}
