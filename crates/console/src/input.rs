//! What a browser sent in a query or a form, and what can be wrong with it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::str::FromStr;

use serde_json::{Map, Number, Value};

/// Why a form was refused.
#[derive(Debug)]
pub struct Problem {
    /// The field to mark, if one is to blame.
    pub field: Option<&'static str>,
    pub text: String,
}

impl Problem {
    pub fn at(field: &'static str, text: impl Into<String>) -> Self {
        Self { field: Some(field), text: text.into() }
    }
}

fn parse_span(text: &str) -> Result<u64, String> {
    let advice = "Give a number without commas and a unit, such as 500ms, 30s, 15m, 1.5h or 7d.";
    duemq_calendar::parse_milliseconds(text).ok_or_else(|| format!("“{text}” is not a length of time. {advice}"))
}

#[derive(Clone, Default)]
pub struct Input(Vec<(String, String)>);

impl FromIterator<(String, String)> for Input {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl Input {
    pub fn parse(encoded: &[u8]) -> Self {
        form_urlencoded::parse(encoded).into_owned().collect()
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// What may be shown of it as text: no password, nothing that can hold one, and none of a form's own fields.
    pub fn typed(&self) -> impl Iterator<Item = (&str, &str)> {
        let is_private = |name: &str| {
            name.contains("password")
                || name.ends_with("uri")
                || ["token", "once", "reviewed", "file", "text", "more"].contains(&name)
        };
        self.pairs().filter(move |(name, value)| !value.is_empty() && !is_private(name))
    }

    pub fn digest(&self, except: &[&str]) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.pairs().filter(|(name, _)| !except.contains(name)).for_each(|pair| pair.hash(&mut hasher));
        hasher.finish()
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.pairs().filter(move |(own, _)| *own == name).map(|(_, value)| value)
    }

    pub fn find(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// Empty if it is missing.
    pub fn get(&self, name: &str) -> &str {
        self.find(name).unwrap_or_default()
    }

    /// `None` if it is missing or empty.
    pub fn given(&self, name: &str) -> Option<&str> {
        self.find(name).filter(|value| !value.is_empty())
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.given(name).is_some()
    }

    pub fn required(&self, name: &'static str, what: &str) -> Result<&str, Problem> {
        self.given(name).ok_or_else(|| Problem::at(name, format!("Enter {what}.")))
    }

    fn parsed<T>(
        &self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Problem> {
        let text = Some(self.get(name).trim()).filter(|text| !text.is_empty());
        text.map(parse).transpose().map_err(|text| Problem::at(name, text))
    }

    pub fn number<T: FromStr>(&self, name: &'static str) -> Result<Option<T>, Problem> {
        self.parsed(name, |text| {
            text.parse().map_err(|_| format!("“{text}” will not do here: enter a whole number, such as 10."))
        })
    }

    pub fn decimal(&self, name: &'static str) -> Result<Option<Number>, Problem> {
        self.parsed(name, |text| {
            text.parse().map_err(|_| format!("“{text}” will not do here: enter a number, such as 10 or 0.5."))
        })
    }

    /// In milliseconds, rounded up so that nothing acts early.
    pub fn span(&self, name: &'static str) -> Result<Option<u64>, Problem> {
        self.parsed(name, parse_span)
    }

    /// With commas between them.
    pub fn spans(&self, name: &'static str) -> Result<Option<Vec<u64>>, Problem> {
        self.parsed(name, |text| text.split(',').map(str::trim).map(parse_span).collect())
    }

    /// An empty field is an empty object.
    pub fn object(&self, name: &'static str) -> Result<Map<String, Value>, Problem> {
        let parse = |text: &str| {
            serde_json::from_str(text)
                .map_err(|error| format!(r#"Enter a JSON object, such as {{"name": "value"}}: {error}."#))
        };
        self.parsed(name, parse).map(Option::unwrap_or_default)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(text: &str) -> Result<Option<u64>, Problem> {
        Input(vec![("delay".into(), text.into())]).span("delay")
    }

    #[test]
    fn a_span_may_be_written_as_the_console_shows_it() {
        assert_eq!(span(" 1 d 2 h 3 min 4 s 5 ms ").unwrap(), Some(93_784_005));
    }

    #[test]
    fn a_span_is_rounded_up() {
        assert_eq!(span("1500us").unwrap(), Some(2));
    }

    #[test]
    fn a_span_that_is_negative_or_beyond_counting_is_refused() {
        assert!(span("-5s").is_err() && span("18446744073709551615s 1000ms").is_err());
    }

    #[test]
    fn a_comma_in_a_number_is_refused_since_it_has_two_readings() {
        assert!(span("1,500s").is_err());
        assert_eq!(span("1h, 30m").unwrap(), Some(5_400_000));
    }

    #[test]
    fn a_number_without_a_unit_is_refused_with_an_example() {
        let problem = span("30").unwrap_err();
        assert_eq!(problem.field, Some("delay"));
        assert!(problem.text.contains("“30”") && problem.text.contains("30s"));
    }
}
