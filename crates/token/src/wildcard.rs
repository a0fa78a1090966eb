//! The patterns in scopes: percent-encoded text in which `*` stands for anything, and `{claim}` or `{vhost}` for a value.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::Claims;

/// Matches a whole name. The values of variables stay text, so a user called `*` gains nothing.
#[derive(Debug)]
pub(crate) struct Wildcard {
    /// What lies between the stars. There is at least one.
    parts: Vec<Part>,
}

/// Texts with the vhost's name between them.
#[derive(Debug)]
struct Part(Vec<String>);

impl Part {
    fn parse(mut source: &str, claims: &Claims) -> Option<Self> {
        let (mut texts, mut text) = (Vec::new(), String::new());
        while let Some((before, rest)) = source.split_once('{') {
            let (variable, after) = rest.split_once('}')?;
            text += &decode(before)?;
            match variable {
                "vhost" => texts.push(std::mem::take(&mut text)),
                // RabbitMQ puts in the name of a claim that is missing.
                _ => text += claims.get(variable).and_then(|value| value.as_str()).unwrap_or(variable),
            }
            source = after;
        }
        texts.push(text + &decode(source)?);
        Some(Self(texts))
    }

    fn in_vhost(&self, vhost: &str) -> Cow<'_, str> {
        if let [only] = &self.0[..] { only.into() } else { self.0.join(vhost).into() }
    }
}

/// As in a query string, `+` is a space.
fn decode(text: &str) -> Option<String> {
    Some(percent_decode_str(&text.replace('+', " ")).decode_utf8().ok()?.into_owned())
}

impl Wildcard {
    pub fn parse(source: &str, claims: &Claims) -> Option<Self> {
        Some(Self { parts: source.split('*').map(|part| Part::parse(part, claims)).collect::<Option<_>>()? })
    }

    pub fn matches_all(&self) -> bool {
        self.parts.len() > 1 && self.parts.iter().all(|part| part.0 == [""])
    }

    pub fn matches(&self, name: &str, vhost: &str) -> bool {
        let mut parts = self.parts.iter().map(|part| part.in_vhost(vhost));
        let Some(rest) = parts.next().and_then(|first| name.strip_prefix(&*first)) else { return false };
        let Some(last) = parts.next_back() else { return rest.is_empty() };
        let between = rest.strip_suffix(&*last);
        between.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(&*part)?.1))).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(source: &str, name: &str) -> bool {
        let claims = Claims::from_iter([("sub".into(), "ann".into()), ("odd".into(), "*%41".into())]);
        Wildcard::parse(source, &claims).is_some_and(|pattern| pattern.matches(name, "shop"))
    }

    #[test]
    fn a_star_stands_for_anything_and_the_rest_for_itself() {
        for (source, name) in [("*", ""), ("a*", "a"), ("*b", "abab"), ("a*b*c", "a-b-b-c"), ("a**", "ab"), ("", "")] {
            assert!(matches(source, name), "{source} {name}");
        }
        for (source, name) in [("a", "ab"), ("a*a", "a"), ("a*b*c", "ac"), ("a.c", "abc"), ("", "a"), ("*b", "ba")] {
            assert!(!matches(source, name), "{source} {name}");
        }
    }

    #[test]
    fn text_is_percent_encoded() {
        assert!(matches("%2F%2a+%25", "/* %"));
        assert!(!matches("%2A", "a"));
    }

    #[test]
    fn variables_stand_for_their_values_as_text() {
        assert!(matches("{vhost}-{sub}-*-{vhost}", "shop-ann-1-shop"));
        assert!(matches("{odd}", "*%41"));
        assert!(!matches("{odd}", "xA"));
        assert!(!matches("{sub", "{sub"));
    }
}
