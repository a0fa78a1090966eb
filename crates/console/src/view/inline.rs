//! What stands in a line of text or a table's cell.

#![allow(unused_qualifications, reason = "in the code that askama derives for an enum")]

use std::fmt;

use askama::Template;
use askama::filters::HtmlSafe;
use duemq_wire::printable;
use jiff::Timestamp;

use super::format;

/// What a colour says. It never says so alone: there are words too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Neutral,
    Accent,
    Good,
    Warn,
    Bad,
}

impl fmt::Display for Tone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Neutral => "neutral",
            Self::Accent => "accent",
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
        })
    }
}

/// How the script shows a time in the viewer's zone. Without the script it is in UTC.
#[derive(Clone, Copy, Debug)]
pub enum Show {
    Full,
    /// With the day of the week.
    Weekday,
    Second,
    Minute,
    Day,
    Countdown,
}

impl Show {
    fn name(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Weekday => "weekday",
            Self::Second => "second",
            Self::Minute => "minute",
            Self::Day => "day",
            Self::Countdown => "countdown",
        }
    }

    fn pattern(self) -> &'static str {
        match self {
            Self::Full | Self::Countdown => "%F %T",
            Self::Weekday => "%a %F %T",
            Self::Second => "%T",
            Self::Minute => "%R",
            Self::Day => "%b %-d",
        }
    }
}

#[derive(Clone, Debug, Template)]
#[template(path = "inline.html")]
pub enum Inline {
    Text(String),
    Muted(Box<Inline>),
    Name(String),
    Code(String),
    /// A text and an address.
    Link(String, String),
    Button(&'static str, String, Tone),
    Badge(String, Tone),
    Time(Timestamp, Show),
    /// A row's checkbox.
    Pick(String),
    Words(Vec<Inline>),
    Lines(Vec<Inline>),
}

impl HtmlSafe for Inline {}

impl Default for Inline {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl From<&str> for Inline {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Inline {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl Inline {
    /// A name that a user chose.
    pub fn name(name: impl AsRef<[u8]>) -> Self {
        Self::Name(printable(name))
    }

    /// A key, a pattern or a value that a user chose.
    pub fn code(code: impl AsRef<[u8]>) -> Self {
        match code.as_ref() {
            b"" => Self::muted("(empty)"),
            code => Self::Code(printable(code)),
        }
    }

    pub fn link(text: impl AsRef<[u8]>, href: String) -> Self {
        Self::Link(printable(text), href)
    }

    /// Nothing, for a user who may not press it.
    pub fn button_if(is_allowed: bool, text: &'static str, href: String, tone: Tone) -> Self {
        if is_allowed { Self::Button(text, href, tone) } else { Self::default() }
    }

    pub fn badge(text: impl Into<String>, tone: Tone) -> Self {
        Self::Badge(text.into(), tone)
    }

    pub fn muted(inner: impl Into<Self>) -> Self {
        Self::Muted(Box::new(inner.into()))
    }

    pub fn words(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::Words(parts.into_iter().collect())
    }

    pub fn lines(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::Lines(parts.into_iter().collect())
    }

    /// Zero is pale, so that the other figures in a column stand out.
    pub fn count(count: u64) -> Self {
        if count == 0 { Self::muted("0") } else { Self::Text(format::count(count)) }
    }

    pub fn rate(per_second: f64) -> Self {
        if per_second == 0.0 { Self::muted("0/s") } else { Self::Text(format::rate(per_second)) }
    }

    /// A number that is too large to be a date stays a number.
    pub fn time(epoch_ms: u64, show: Show) -> Self {
        let time = i64::try_from(epoch_ms).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok());
        time.map_or_else(|| Self::Text(epoch_ms.to_string()), |time| Self::Time(time, show))
    }

    /// A time, and how far it is from now.
    pub fn moment(epoch_ms: u64) -> Self {
        let distance = Self::words(["·".into(), Self::time(epoch_ms, Show::Countdown)]);
        Self::words([Self::time(epoch_ms, Show::Full), Self::muted(distance)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_in_any_part_stays_text() {
        let hostile = || r#""><img src=x>"#.to_owned();
        let parts = Inline::lines([
            Inline::Text(hostile()),
            Inline::muted(hostile()),
            Inline::name(hostile()),
            Inline::code(hostile()),
            Inline::link(hostile(), hostile()),
            Inline::Button("Go", hostile(), Tone::Bad),
            Inline::badge(hostile(), Tone::Bad),
            Inline::Pick(hostile()),
        ]);
        assert_eq!(parts.to_string().matches("&#34;&#62;&#60;img").count(), 9);
        assert!(!parts.to_string().contains("<img"));
    }

    #[test]
    fn a_timestamp_past_the_calendar_is_shown_as_a_number() {
        assert_eq!(Inline::time(u64::MAX, Show::Full).to_string(), u64::MAX.to_string());
    }
}
