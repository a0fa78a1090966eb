//! The regular expressions of policies and permissions.

mod pcre;
mod unicode;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use fancy_regex::{CompileError, Error, Regex, RegexBuilder};

const VARIABLES: [&str; 2] = ["{username}", "{vhost}"];
const BACKTRACK_LIMIT: usize = 20_000;
const COMPILED_SIZE_LIMIT: usize = 2 << 20;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct PatternError(String);

/// Matches anywhere in a name's bytes, as RabbitMQ's PCRE does. A match that runs into the limit counts as none.
#[derive(Clone)]
pub struct Pattern {
    source: String,
    matches_all: bool,
    /// Compiled on first use. One that does not compile matches nothing.
    matcher: OnceLock<Option<Matcher>>,
    /// The latest expansion of the variables, compiled.
    expanded: Arc<Mutex<Option<(String, Matcher)>>>,
}

#[derive(Clone, Debug)]
enum Matcher {
    Bytes {
        source: String,
        usual: Regex,
        /// For a name that ends in a line feed. It is compiled when the first one comes.
        rare: OnceLock<Option<Box<Regex>>>,
    },
    Unicode(Regex),
}

impl Matcher {
    fn new(source: &str) -> Result<Self, String> {
        let usual = compile(&pcre::translate(source, false)?)?;
        Ok(Self::Bytes { source: source.into(), usual, rare: OnceLock::new() })
    }

    /// What was accepted once keeps its meaning.
    fn stored(source: &str) -> Result<Self, String> {
        Self::new(source).or_else(|_| compile(&unicode::translate(source)).map(Self::Unicode))
    }

    /// `None` if it runs into the limit.
    #[inline]
    fn is_match(&self, name: &str) -> Option<bool> {
        let regex = match self {
            Self::Unicode(regex) => return regex.is_match(name).ok(),
            Self::Bytes { source, rare, .. } if name.ends_with('\n') => {
                rare.get_or_init(|| compile(&pcre::translate(source, true).ok()?).ok().map(Box::new)).as_deref()?
            }
            Self::Bytes { usual, .. } => usual,
        };
        regex.is_match(&*pcre::bytewise(name)).ok()
    }
}

impl Pattern {
    /// A pattern that was accepted before. Nothing is checked or compiled yet.
    pub fn stored(source: String) -> Self {
        let matches_all = matches!(source.as_str(), "" | ".*" | "^.*" | "^.*$");
        Self { source, matches_all, matcher: OnceLock::new(), expanded: Arc::default() }
    }

    fn matcher(&self) -> Option<&Matcher> {
        self.matcher.get_or_init(|| Matcher::stored(&expand(&self.source, VARIABLES)).ok()).as_ref()
    }

    pub fn as_str(&self) -> &str {
        &self.source
    }

    #[inline]
    pub fn matches(&self, name: &str) -> bool {
        self.matches_all || self.matcher().is_some_and(|matcher| matcher.is_match(name).unwrap_or(false))
    }

    /// As a permission, an empty pattern allows nothing.
    #[inline]
    pub fn allows(&self, name: &str) -> bool {
        !self.source.is_empty() && self.matches(name)
    }

    /// Like [`Self::allows`], with `{username}` and `{vhost}` standing for those names, as topic permissions have it.
    pub fn allows_expanded(&self, name: &str, user: &str, vhost: &str) -> bool {
        if !VARIABLES.iter().any(|variable| self.source.contains(variable)) {
            return self.allows(name);
        }
        let source = expand(&self.source, [user, vhost]);
        let mut last = self.expanded.lock().unwrap_or_else(PoisonError::into_inner);
        if last.as_ref().is_none_or(|(compiled_from, _)| *compiled_from != source) {
            *last = Matcher::stored(&source).ok().map(|matcher| (source, matcher));
        }
        last.as_ref().is_some_and(|(_, matcher)| matcher.is_match(name).unwrap_or(false))
    }

    /// Whether it allows every name.
    pub fn allows_all(&self) -> bool {
        !self.source.is_empty() && self.matches_all
    }

    /// Whether the pattern is this name written out, with or without anchors and escapes.
    pub fn spells(&self, name: &str) -> bool {
        let unquoted = self.source.replace(r"\Q", "").replace(r"\E", "");
        unquoted.trim_matches(['^', '$', '(', ')']).replace("[.]", ".").replace('\\', "") == name
    }

    /// Refuses the pattern at the first name on which it runs into the limit.
    pub fn check_cost<'n>(&self, mut names: impl Iterator<Item = &'n str>) -> Result<(), PatternError> {
        match names
            .find(|name| !self.matches_all && self.matcher().is_some_and(|matcher| matcher.is_match(name).is_none()))
        {
            Some(name) => Err(PatternError(format!(
                "the regular expression {:?} takes more than {BACKTRACK_LIMIT} backtracking steps on {name:?}",
                self.source
            ))),
            None => Ok(()),
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = PatternError;

    fn try_from(source: String) -> Result<Self, PatternError> {
        let pattern = Self::stored(source);
        let matcher = (!pattern.matches_all).then(|| Matcher::new(&expand(&pattern.source, VARIABLES))).transpose();
        let invalid = |error| PatternError(format!("invalid regular expression {:?}: {error}", pattern.source));
        Ok(Self { matcher: matcher.map_err(invalid)?.into(), ..pattern })
    }
}

impl std::fmt::Debug for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.source.fmt(f)
    }
}

fn compile(source: &str) -> Result<Regex, String> {
    let mut builder = RegexBuilder::new(source);
    builder.backtrack_limit(BACKTRACK_LIMIT).delegate_size_limit(COMPILED_SIZE_LIMIT).build().map_err(|error| {
        let Error::CompileError(cause) = &error else { return error.to_string() };
        let CompileError::InnerError(inner) = &**cause else { return error.to_string() };
        // A syntax error draws the pattern first, and names the cause in its last line.
        let text = inner.syntax_error().map_or_else(|| inner.to_string(), ToString::to_string);
        text.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })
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
        Pattern::try_from(source.to_owned()).map_err(|error| error.0)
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
            (r"^\w+$", "ê", "é"),
            (r"^\d+$", "3", "٣"),
            (r"^...$", "订", "订单号"),
            (r"^[\w.-]{1,64}$", "a.b-1", "订单"),
            (r"^a$", "a\n", "a\n\n"),
            (r"^(?!a$)", "ab\n", "a\n"),
            (r"^a\Z", "a\n", "a\n\n"),
            (r"^a{,2}$", "a{,2}", "a"),
        ] {
            let pattern = pattern(source).unwrap();
            assert_eq!((pattern.matches(taken), pattern.matches(refused)), (true, false), "{source}");
        }
    }

    #[test]
    fn a_stored_pattern_that_is_not_pcre_keeps_its_meaning() {
        for (source, taken) in [(r"^\x{8BA2}$", "订"), (r"^\u00E9$", "é"), (r"^[\u4E00-\u9FFF]+$", "订单")] {
            assert!(pattern(source).is_err(), "{source}");
            let stored = Pattern::stored(source.into());
            assert_eq!((stored.matches(taken), stored.matches("e"), stored.as_str()), (true, false, source));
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
