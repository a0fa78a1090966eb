//! What an import of definitions did.

use std::collections::BTreeMap;

use duemq_core::Refusal;
use serde::Serialize;
use utoipa::ToSchema;

/// The file's entries, counted by their fate and their section.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct ImportReport {
    pub created: BTreeMap<&'static str, u64>,
    /// There before, and now as the file has them.
    pub replaced: BTreeMap<&'static str, u64>,
    /// Queues, exchanges and bindings that were there before, and stay as they were.
    pub left: BTreeMap<&'static str, u64>,
    /// What was left although it differs from the file, and what has no effect.
    pub warnings: Vec<String>,
}

impl ImportReport {
    pub(super) fn count(&mut self, section: &'static str, is_new: bool) {
        let counts = match section {
            _ if is_new => &mut self.created,
            "queues" | "exchanges" | "bindings" => &mut self.left,
            _ => &mut self.replaced,
        };
        *counts.entry(section).or_default() += 1;
    }

    /// A queue or an exchange that exists stays as it is, as in RabbitMQ. If it differs, that gives a warning.
    pub(super) fn count_declared(&mut self, section: &'static str, is_new: Result<bool, Refusal>) {
        self.count(section, matches!(is_new, Ok(true)));
        self.warnings.extend(is_new.err().map(|difference| format!("left as it is: {}", difference.text)));
    }

    /// One line of ASCII, such as `created: bindings 1, queues 2; replaced: none; left: queues 1; warnings: 0`.
    pub fn summary(&self) -> String {
        let [created, replaced, left] = [&self.created, &self.replaced, &self.left].map(|counts| {
            let counts: Vec<_> = counts.iter().map(|(section, count)| format!("{section} {count}")).collect();
            if counts.is_empty() { "none".into() } else { counts.join(", ") }
        });
        format!("created: {created}; replaced: {replaced}; left: {left}; warnings: {}", self.warnings.len())
    }
}
