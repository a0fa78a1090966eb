//! Text from a client or a peer, made fit to be shown.

/// Control characters, and those that hide, break a line or turn its direction.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{200b}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// With an escape for each unprintable character, and for each byte that is not UTF-8.
pub fn printable(text: impl AsRef<[u8]>) -> String {
    let mut shown = String::with_capacity(text.as_ref().len());
    for chunk in text.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_unprintable(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_steer_a_terminal_or_mislead_a_reader_is_escaped() {
        assert_eq!(printable("订单 é\n\u{1b}[2J\u{202e}\u{200b}"), r"订单 é\n\u{1b}[2J\u{202e}\u{200b}");
        assert_eq!(printable("订单 <b>"), "订单 <b>");
        assert_eq!(printable(b"a\xff\x00\n\xe2\x80\xae"), r"a\xff\u{0}\n\u{202e}");
    }
}
