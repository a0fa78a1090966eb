//! Rewrites a pattern as RabbitMQ reads it into one that `fancy_regex` reads the same way.
//!
//! RabbitMQ uses PCRE on bytes, and with Erlang's tables, in which each byte is a character of ISO 8859-1. So both the
//! pattern and the name are taken as such characters here: `é` is two of them, and only the first is a letter.

use std::borrow::Cow;

const WORD: &str = r"0-9A-Z_a-z\xAA\xB5\xBA\xC0-\xD6\xD8-\xF6\xF8-\xFF";
const SPACE: &str = r"\x09-\x0D\x20";
const POSIX_SETS: [(&str, &str); 14] = [
    ("alnum", r"0-9A-Za-z\xAA\xB5\xBA\xC0-\xD6\xD8-\xF6\xF8-\xFF"),
    ("alpha", r"A-Za-z\xAA\xB5\xBA\xC0-\xD6\xD8-\xF6\xF8-\xFF"),
    ("ascii", r"\x00-\xFF"),
    ("blank", r"\x09\x20"),
    ("cntrl", r"\x00-\x1F\x7F-\x9F"),
    ("digit", "0-9"),
    ("graph", r"\x21-\x7E\xA0-\xFF"),
    ("lower", r"a-z\xAA\xB5\xBA\xDF-\xF6\xF8-\xFF"),
    ("print", r"\x20-\x7E\xA0-\xFF"),
    ("punct", r"\x21-\x2F\x3A-\x40\x5B-\x60\x7B-\x7E\xA0-\xA9\xAB-\xB4\xB6-\xB9\xBB-\xBF\xD7\xF7"),
    ("space", SPACE),
    ("upper", r"A-Z\xC0-\xD6\xD8-\xDE"),
    ("word", WORD),
    ("xdigit", "0-9A-Fa-f"),
];

/// One character for each byte.
#[inline]
pub fn bytewise(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.bytes().map(char::from).collect() }
}

/// `$` also matches before a line feed at the end. That takes the slower matcher, so it is left out unless the name
/// `ends_in_line_feed`.
pub fn translate(source: &str, ends_in_line_feed: bool) -> Result<String, String> {
    let source = bytewise(source);
    let (mut reader, mut out) = (Reader { rest: &source, is_quoting: false }, String::new());
    while let Some(token) = reader.token(false)? {
        match token {
            Token::Plain('[') => out += &reader.class()?,
            Token::Plain('$') if ends_in_line_feed => out += r"(?=\n?$)",
            Token::Plain('(') if reader.eat("?#") => _ = reader.until(")").ok_or("a comment has no )")?,
            Token::Plain('{') if !reader.is_at_count() => out += r"\{",
            Token::Plain(plain) if plain.is_ascii() => out.push(plain),
            token => out += &token.written(),
        }
    }
    Ok(out)
}

enum Token {
    /// As it was written, so it may be syntax.
    Plain(char),
    Literal(char),
    /// A set of characters or an assertion, already rewritten.
    Other(String),
}

impl Token {
    fn set(members: &str, is_negated: bool) -> Self {
        Self::Other(format!("[{}{members}]", if is_negated { "^" } else { "" }))
    }

    fn written(self) -> String {
        match self {
            Self::Plain(literal) | Self::Literal(literal) => format!(r"\x{:02X}", u32::from(literal)),
            Self::Other(text) => text,
        }
    }
}

struct Reader<'a> {
    rest: &'a str,
    /// Between `\Q` and `\E`.
    is_quoting: bool,
}

impl<'a> Reader<'a> {
    fn take(&mut self) -> Option<char> {
        self.rest.chars().next().inspect(|first| self.rest = &self.rest[first.len_utf8()..])
    }

    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).inspect(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        let inside;
        (inside, self.rest) = self.rest.split_once(end)?;
        Some(inside)
    }

    fn digits(&mut self, radix: u32, most: usize) -> &'a str {
        let digits;
        (digits, self.rest) =
            self.rest.split_at(self.rest.chars().take(most).take_while(|c| c.is_digit(radix)).count());
        digits
    }

    /// Whether the `{` before opens `{2}`, `{2,}` or `{2,5}`.
    fn is_at_count(&self) -> bool {
        let mut ahead = Reader { ..*self };
        let has_least = !ahead.digits(10, usize::MAX).is_empty();
        if ahead.eat(",") {
            ahead.digits(10, usize::MAX);
        }
        has_least && ahead.eat("}")
    }

    fn token(&mut self, in_class: bool) -> Result<Option<Token>, String> {
        loop {
            if self.eat(r"\E") {
                self.is_quoting = false;
            } else if !self.is_quoting && self.eat(r"\Q") {
                self.is_quoting = true;
            } else {
                break;
            }
        }
        let token = self.take().map(|first| match first {
            _ if self.is_quoting => Ok(Token::Literal(first)),
            '\\' => self.escape(in_class),
            '[' if in_class => self.posix_set(),
            _ => Ok(Token::Plain(first)),
        });
        token.transpose()
    }

    fn escape(&mut self, in_class: bool) -> Result<Token, String> {
        let before = self.rest;
        let letter = self.take().ok_or("it ends in a backslash")?;
        let set = |members| Token::set(members, letter.is_uppercase());
        Ok(match letter {
            'd' | 'D' => set("0-9"),
            'w' | 'W' => set(WORD),
            's' | 'S' => set(SPACE),
            'h' | 'H' => set(r"\x09\x20\xA0"),
            'v' | 'V' => set(r"\x0A-\x0D\x85"),
            'p' | 'P' => {
                let name =
                    if self.eat("{") { self.until("}").map(String::from) } else { self.take().map(String::from) };
                Token::Other(format!(r"\{letter}{{{}}}", name.ok_or("a property has no name")?))
            }
            'a' => Token::Literal('\x07'),
            'b' if in_class => Token::Literal('\x08'),
            't' => Token::Literal('\t'),
            'n' => Token::Literal('\n'),
            'f' => Token::Literal('\x0C'),
            'r' => Token::Literal('\r'),
            'e' => Token::Literal('\x1B'),
            'c' => {
                let key = self.take().filter(char::is_ascii).ok_or(r"\c needs an ASCII character")?;
                Token::Literal((key.to_ascii_uppercase() as u8 ^ 0x40).into())
            }
            'x' | 'o' if self.eat("{") => byte(self.until("}").unwrap_or("{"), if letter == 'x' { 16 } else { 8 })?,
            'x' => byte(self.digits(16, 2), 16)?,
            '0'..='7' if in_class || letter == '0' || before.bytes().take_while(u8::is_ascii_digit).count() > 2 => {
                self.rest = before;
                byte(self.digits(8, 3), 8)?
            }
            '8' | '9' if in_class => Token::Literal(letter),
            _ if !letter.is_ascii_alphanumeric() => Token::Literal(letter),
            _ => {
                let rewritten = self.outside_class(letter).filter(|_| !in_class);
                Token::Other(rewritten.ok_or_else(|| format!(r"\{letter} is not supported there"))?)
            }
        })
    }

    /// Assertions and references.
    fn outside_class(&mut self, letter: char) -> Option<String> {
        Some(match letter {
            'Z' => r"(?=\n?\z)".into(),
            'R' => r"(?>\r\n|[\x0A-\x0D\x85])".into(),
            'C' => "(?s:.)".into(),
            'g' | 'k' if self.eat("{") => format!(r"\k<{}>", self.until("}")?),
            'g' if !self.rest.starts_with(['<', '\'']) => {
                format!(r"\k<{}{}>", if self.eat("-") { "-" } else { "" }, self.digits(10, usize::MAX))
            }
            '1'..='9' | 'A' | 'z' | 'b' | 'B' | 'G' | 'K' | 'N' | 'g' | 'k' => format!(r"\{letter}"),
            _ => return None,
        })
    }

    /// After a `[` inside a class, which is only a character unless it opens a name such as `[:alpha:]`.
    fn posix_set(&mut self) -> Result<Token, String> {
        let mut ahead = Reader { ..*self };
        let name = ahead.eat(":").then(|| ahead.until(":]")).flatten().filter(|name| !name.contains(['[', ']']));
        let Some(name) = name else { return Ok(Token::Literal('[')) };
        self.rest = ahead.rest;
        let known = POSIX_SETS.iter().find(|(known, _)| *known == name.strip_prefix('^').unwrap_or(name));
        let (_, members) = known.ok_or_else(|| format!("there is no class [:{name}:]"))?;
        Ok(Token::set(members, name.starts_with('^')))
    }

    /// After its `[`. A `]` at its start, and a `-` that is not between two characters, stand for themselves.
    fn class(&mut self) -> Result<String, String> {
        let (is_negated, mut members) = (self.eat("^"), String::new());
        loop {
            let member = match self.token(true)?.ok_or("a [ has no ]")? {
                Token::Plain(']') if !members.is_empty() => return Ok(Token::set(&members, is_negated).written()),
                member => member,
            };
            let may_start_range = !matches!(member, Token::Other(_));
            members += &member.written();
            let mut ahead = Reader { ..*self };
            if may_start_range
                && let Some(Token::Plain('-')) = ahead.token(true)?
                && let Some(end) = ahead.token(true)?.filter(|end| !matches!(end, Token::Plain(']') | Token::Other(_)))
            {
                members += &format!("-{}", end.written());
                *self = ahead;
            }
        }
    }
}

/// No digits stand for 0.
fn byte(digits: &str, radix: u32) -> Result<Token, String> {
    let byte = u8::from_str_radix(&format!("0{digits}"), radix);
    byte.map(|byte| Token::Literal(byte.into()))
        .map_err(|_| format!("{digits} is not a byte, and names are matched as bytes"))
}
