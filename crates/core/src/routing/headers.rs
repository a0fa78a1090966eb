//! Matching in a headers exchange.

use duemq_fields::{Table, Value};

use crate::arguments::equivalent;
use crate::error::{Result, quoted, refuse};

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
    pub fn matches(self, arguments: Table, headers: Table) -> bool {
        let mut results = arguments
            .iter()
            .filter(|(name, _)| *name != b"x-match" && (self.with_x || !name.starts_with(b"x-")))
            .map(|(name, wanted)| {
                headers.iter().any(|(own, value)| own == name && (wanted == Value::Void || equivalent(wanted, value)))
            });
        if self.any { results.any(|matched| matched) } else { results.all(|matched| matched) }
    }
}
