//! The little that is read of Erlang's syntax: flat lists, and the arguments of its virtual machine.

use super::conf::Entry;

/// The items of a file such as `enabled_plugins`. A file with any other term gives pieces of it.
pub fn list_items(text: &str) -> Vec<String> {
    let code = text.lines().map(|line| line.split('%').next().unwrap_or_default());
    let items = code.flat_map(|line| line.split(|c: char| c.is_whitespace() || "[],.'".contains(c)));
    items.filter(|item| !item.is_empty()).map(String::from).collect()
}

/// Splits at the spaces that are outside of terms and quotes.
fn words(text: &str) -> Vec<&str> {
    let (mut depth, mut is_quoted) = (0usize, false);
    let is_gap = |c: char| {
        match c {
            '"' => is_quoted = !is_quoted,
            '[' | '{' if !is_quoted => depth += 1,
            ']' | '}' if !is_quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        c.is_whitespace() && depth == 0 && !is_quoted
    };
    text.split(is_gap).filter(|word| !word.is_empty()).collect()
}

/// The settings in arguments such as `+S 2 -rabbit heartbeat 30`, and whether there were any for Erlang itself.
pub fn settings(variable: &str, arguments: &str) -> (Vec<Entry>, bool) {
    let (mut entries, mut has_tuning) = (Vec::new(), false);
    let is_flag = |word: &str| word.starts_with(['-', '+']) && word[1..].starts_with(char::is_alphabetic);
    for group in words(arguments).chunk_by(|_, next| !is_flag(next)) {
        let prefix = match group[0].strip_prefix("-rabbitmq_") {
            Some(plugin) => format!("{plugin}."),
            None if group[0] == "-rabbit" => String::new(),
            None => {
                has_tuning = true;
                continue;
            }
        };
        for pair in group[1..].chunks(2) {
            let value = pair.get(1).map_or("", |value| value.trim_matches(['"', '\'', '\\', '<', '>']));
            let (key, value) = match (pair[0], value) {
                ("loopback_users", "[]") => ("loopback_users", "none"),
                ("disk_free_limit", size) if !size.starts_with('{') => ("disk_free_limit.absolute", size),
                ("disk_free_limit", term) => ("disk_free_limit.relative", term),
                other => other,
            };
            entries.push(Entry::of_variable(variable, &format!("{prefix}{key}"), value));
        }
    }
    (entries, has_tuning)
}
