//! Numbers, lengths of time and users' bytes as people read them.

use std::fmt::Write;

use bytesize::ByteSize;
use thousands::Separable;
use unicode_width::UnicodeWidthChar;

/// At most this many columns of the text, a Chinese character being two.
pub fn shortened(text: &str, most: usize) -> String {
    let mut columns = 0;
    let end = text.find(|character: char| {
        columns += character.width().unwrap_or(0).max(1);
        columns > most
    });
    end.map_or_else(|| text.to_owned(), |end| format!("{}…", &text[..end]))
}

/// Like [`shortened`] for each name. One that would then look like another loses its middle and not its end.
pub fn distinct(names: &[&str], most: usize) -> Vec<String> {
    const HEAD: usize = 6;
    let rivals = |labels: &[String], at: usize| -> Vec<&str> {
        (0..names.len()).filter(|it| labels[*it] == labels[at] && names[*it] != names[at]).map(|it| names[it]).collect()
    };
    let cut: Vec<_> = names.iter().map(|name| shortened(name, most)).collect();
    let label = |(at, name): (usize, &&str)| {
        let common = |other: &str| name.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
        let Some(alike) = rivals(&cut, at).into_iter().map(common).min() else { return cut[at].clone() };
        let alike = name.floor_char_boundary(alike);
        let word = name[..alike].rfind(|it: char| it.is_ascii_punctuation()).map_or(0, |before| before + 1);
        let start = word.max(name.floor_char_boundary(alike.saturating_sub(HEAD)));
        shortened(name, HEAD) + &shortened(&name[start..], most.saturating_sub(HEAD))
    };
    let labels: Vec<_> = names.iter().enumerate().map(label).collect();
    (0..names.len()).map(|at| if rivals(&labels, at).is_empty() { &labels[at] } else { names[at] }.to_owned()).collect()
}

/// "a", "a and b", "a, b and c".
pub fn listed(parts: &[String]) -> String {
    match parts {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => parts.concat(),
    }
}

pub fn count(count: u64) -> String {
    count.separate_with_commas()
}

/// "1 queue", "2 queues", "2 policies".
pub fn counted(number: u64, noun: &str) -> String {
    match (number, noun.strip_suffix("cy")) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{} {stem}cies", count(number)),
        (_, None) => format!("{} {noun}s", count(number)),
    }
}

/// About three digits: 0.25, 12.5, 1.2k, 30M.
pub fn compact(value: f64) -> String {
    let (scale, suffix) =
        [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|it| value >= it.0).unwrap_or((1.0, ""));
    let value = value / scale;
    let steps = if value >= 100.0 {
        1.0
    } else if value >= 10.0 {
        10.0
    } else {
        100.0
    };
    format!("{}{suffix}", (value * steps).round() / steps)
}

pub fn rate(per_second: f64) -> String {
    let figure = if per_second < 10.0 { compact(per_second) } else { count(per_second.round() as u64) };
    format!("{figure}/s")
}

pub fn bytes(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// Exact, since a TTL of 90,500 ms is not "about 2 minutes".
pub fn span(mut ms: u64) -> String {
    let units = [("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1)];
    let parts = units.into_iter().filter_map(|(unit, size)| {
        let whole = ms / size;
        ms %= size;
        (whole > 0).then(|| format!("{} {unit}", count(whole)))
    });
    parts.reduce(|all, part| format!("{all} {part}")).unwrap_or_else(|| "0 ms".to_owned())
}

/// A span as a form takes it back.
pub fn span_to_edit(ms: u64) -> String {
    span(ms).replace(',', "")
}

/// A measured time.
pub fn milliseconds(ms: f64) -> String {
    if ms < 1000.0 { format!("{} ms", compact(ms)) } else { format!("{} s", compact(ms / 1000.0)) }
}

/// Lines of an offset, sixteen bytes in hexadecimal, and those of them that are printable.
pub fn hex_dump(bytes: &[u8]) -> String {
    let mut dump = String::new();
    for (line, chunk) in bytes.chunks(16).enumerate() {
        let digits: Vec<_> = chunk.iter().map(|byte| format!("{byte:02x}")).collect();
        let letters: String =
            chunk.iter().map(|byte| if byte.is_ascii_graphic() { char::from(*byte) } else { '.' }).collect();
        _ = writeln!(dump, "{:06x}  {:47}  {letters}", line * 16, digits.join(" "));
    }
    dump
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_cut_by_its_width() {
        assert_eq!(shortened("订单订单", 5), "订单…");
        assert_eq!(shortened("order", 5), "order");
    }

    #[test]
    fn long_names_keep_the_part_in_which_they_differ() {
        let names = ["com.example.shop.production.orders", "com.example.shop.production.mail", "short"];
        assert_eq!(distinct(&names, 24), ["com.ex…orders", "com.ex…mail", "short"]);
        let names = ["a-long-start-1-and-a-long-end-a", "a-long-start-1-and-a-long-end-b", "a-long-start-2"];
        assert_eq!(distinct(&names, 10), [names[0], names[1], "a-long…2"]);
    }

    #[test]
    fn a_span_loses_nothing() {
        assert_eq!([0, 90_500, 86_400_000].map(span), ["0 ms", "1 min 30 s 500 ms", "1 d"]);
    }

    #[test]
    fn compact_figures_have_about_three_digits() {
        assert_eq!([0.0, 0.254, 12.54, 1250.0, 3e7].map(compact), ["0", "0.25", "12.5", "1.25k", "30M"]);
    }
}
