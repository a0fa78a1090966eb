//! The regular expressions of policies and permissions.

use std::sync::{Arc, Mutex, PoisonError};

use fancy_regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::refusal::{Refusal, refusal};

const VARIABLES: [&str; 2] = ["{username}", "{vhost}"];
const BACKTRACK_LIMIT: usize = 20_000;
const COMPILED_SIZE_LIMIT: usize = 2 << 20;

/// Matches anywhere in a name. A match that runs into the limit counts as none.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    source: String,
    /// `None` matches everything.
    regex: Option<Regex>,
    /// The latest expansion of the variables, compiled.
    expanded: Arc<Mutex<Option<(String, Regex)>>>,
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.source
    }

    #[inline]
    pub fn matches(&self, name: &str) -> bool {
        self.regex.as_ref().is_none_or(|regex| regex.is_match(name).unwrap_or(false))
    }

    /// As a permission, an empty pattern allows nothing.
    #[inline]
    pub fn allows(&self, name: &str) -> bool {
        !self.source.is_empty() && self.matches(name)
    }

    /// Like [`Self::allows`], with `{username}` and `{vhost}` standing for those names, as topic permissions have it.
    pub(crate) fn allows_expanded(&self, name: &str, user: &str, vhost: &str) -> bool {
        if !VARIABLES.iter().any(|variable| self.source.contains(variable)) {
            return self.allows(name);
        }
        let source = expand(&self.source, [user, vhost]);
        let mut last = self.expanded.lock().unwrap_or_else(PoisonError::into_inner);
        if last.as_ref().is_none_or(|(compiled_from, _)| *compiled_from != source) {
            *last = compile(&source).ok().map(|regex| (source, regex));
        }
        last.as_ref().is_some_and(|(_, regex)| regex.is_match(name).unwrap_or(false))
    }

    /// Whether it allows every name.
    pub(crate) fn allows_all(&self) -> bool {
        !self.source.is_empty() && self.regex.is_none()
    }

    /// Whether the pattern is this name written out, with or without anchors and escapes.
    pub(crate) fn spells(&self, name: &str) -> bool {
        self.source.trim_start_matches('^').trim_end_matches('$').replace('\\', "") == name
    }
}

impl TryFrom<String> for Pattern {
    type Error = Refusal;

    fn try_from(source: String) -> Result<Self, Refusal> {
        let matches_all = matches!(source.as_str(), "" | ".*" | "^.*" | "^.*$");
        let regex = (!matches_all).then(|| compile(&expand(&source, VARIABLES)));
        let regex = regex
            .transpose()
            .map_err(|error| refusal!(PreconditionFailed, "invalid regular expression {source:?}: {error}"))?;
        Ok(Self { source, regex, expanded: Arc::default() })
    }
}

fn compile(source: &str) -> Result<Regex, Box<fancy_regex::Error>> {
    Ok(RegexBuilder::new(source).backtrack_limit(BACKTRACK_LIMIT).delegate_size_limit(COMPILED_SIZE_LIMIT).build()?)
}

/// Puts each value, as literal text, in the place of its variable.
fn expand(source: &str, values: [&str; 2]) -> String {
    VARIABLES
        .iter()
        .zip(values)
        .fold(source.to_owned(), |source, (name, value)| source.replace(name, &fancy_regex::escape(value)))
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.source
    }
}
