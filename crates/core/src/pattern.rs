//! The regular expressions of policies and permissions.

use std::sync::{Arc, Mutex, PoisonError};

use fancy_regex::{CompileError, Error, Regex, RegexBuilder};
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
    pub fn spells(&self, name: &str) -> bool {
        from_pcre(&self.source).trim_matches(['^', '$', '(', ')']).replace("[.]", ".").replace('\\', "") == name
    }

    /// Refuses the pattern at the first name on which it runs into the limit.
    pub fn check_cost<'n>(&self, mut names: impl Iterator<Item = &'n str>) -> Result<(), Refusal> {
        match names.find(|name| self.regex.as_ref().is_some_and(|regex| regex.is_match(name).is_err())) {
            Some(name) => Err(refusal!(
                PreconditionFailed,
                "the regular expression {:?} takes more than {BACKTRACK_LIMIT} backtracking steps on {name:?}",
                self.source
            )),
            None => Ok(()),
        }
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

fn compile(source: &str) -> Result<Regex, String> {
    let mut builder = RegexBuilder::new(&from_pcre(source));
    builder.backtrack_limit(BACKTRACK_LIMIT).delegate_size_limit(COMPILED_SIZE_LIMIT).build().map_err(|error| {
        let Error::CompileError(cause) = &error else { return error.to_string() };
        let CompileError::InnerError(inner) = &**cause else { return error.to_string() };
        // A syntax error draws the pattern first, and names the cause in its last line.
        let text = inner.syntax_error().map_or_else(|| inner.to_string(), ToString::to_string);
        text.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })
}

/// RabbitMQ's patterns are PCRE, which has `\Q…\E` and takes more characters literally inside a class.
fn from_pcre(mut rest: &str) -> String {
    let is_set = |text: &str| ["\\w", "\\d", "\\s", "\\W", "\\D", "\\S"].iter().any(|set| text.starts_with(set));
    let (mut out, mut in_class, mut previous) = (String::new(), false, "");
    while let Some(first) = rest.chars().next() {
        if let Some(quoted) = rest.strip_prefix("\\Q") {
            let text;
            (text, rest) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            out += &fancy_regex::escape(text);
            continue;
        }
        let length = match first {
            '\\' => rest.chars().take(2).map(char::len_utf8).sum(),
            '[' if in_class && rest.starts_with("[:") => rest.find(":]").map_or(1, |end| end + 2),
            '[' if !in_class => ["[^]", "[]"].iter().find(|start| rest.starts_with(**start)).map_or(1, |it| it.len()),
            _ => first.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        if in_class && (matches!(token, "[" | "&" | "~") || (token == "-" && (is_set(previous) || is_set(rest)))) {
            out.push('\\');
        }
        out += token;
        (in_class, previous) = (if in_class { token != "]" } else { first == '[' }, token);
    }
    out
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

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(source: &str) -> Result<Pattern, String> {
        Pattern::try_from(source.to_owned()).map_err(|refusal| refusal.text)
    }

    #[test]
    fn patterns_mean_what_they_do_in_pcre() {
        for (source, taken, refused) in [
            (r"^[\w-.]+$", "a-b.c", "a,b"),
            (r"^[.-\d]+$", ".-7", "/"),
            (r"^\Qa.b[\E$", "a.b[", "axb["),
            (r"^[a-c[&&]+$", "b[&", "d"),
            (r"^[][:digit:]]+-$", "]1-", "a-"),
            (r"^\[é-\]$", "[é-]", "é"),
        ] {
            let pattern = pattern(source).unwrap();
            assert_eq!((pattern.matches(taken), pattern.matches(refused)), (true, false), "{source}");
        }
    }

    #[test]
    fn a_bad_pattern_is_refused_with_the_cause() {
        assert!(pattern("[z-a]").unwrap_err().contains("invalid character class range"));
    }

    #[test]
    fn only_a_name_that_is_written_out_is_spelled() {
        for (source, spells) in [(r"^a\.b$", true), ("^(a[.]b)$", true), (r"\Qa.b\E", true), ("a.*", false)] {
            assert_eq!(pattern(source).unwrap().spells("a.b"), spells, "{source}");
        }
    }
}
