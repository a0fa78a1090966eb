//! The reading of a stored pattern that is not valid as PCRE on bytes, such as `\u00E9` or `\x{8BA2}`.
//!
//! A data folder of release 0.1.0 may hold one. It is matched as Unicode, in the syntax of `fancy_regex`.

/// Adds `\Q…\E` to that syntax, and takes more characters literally inside a class.
pub fn translate(mut rest: &str) -> String {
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
