//! What goes to standard output. Names come from clients, so they must stay text in a terminal and a spreadsheet.

use std::cell::Cell;
use std::io::{self, BufWriter, Write};

use comfy_table::{Table, presets};
use duemq_wire::{is_unprintable, printable};
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Formatter {
    /// Separated by tabs
    #[value(alias = "plain")]
    Table,
    PrettyTable,
    Json,
    Csv,
}

pub struct Output {
    pub formatter: Formatter,
    pub is_quiet: bool,
    pub has_headers: bool,
    pub has_written: Cell<bool>,
}

pub fn printable_json(value: &Value) -> String {
    value.to_string().chars().fold(String::new(), |mut all, c| {
        match is_unprintable(c) {
            true => all += &format!("\\u{:04x}", c as u32),
            false => all.push(c),
        }
        all
    })
}

/// A value as it stands in a table.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => printable(text),
        Value::Array(items) => format!("[{}]", items.iter().map(plain).collect::<Vec<_>>().join(", ")),
        other => printable_json(other),
    }
}

fn csv_field(value: &Value) -> String {
    let text = plain(value);
    let is_formula = value.is_string() && text.trim_start().starts_with(['=', '+', '-', '@']);
    format!("\"{}{}\"", if is_formula { "'" } else { "" }, text.replace('"', "\"\""))
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.formatter == Formatter::Json
    }

    pub fn stdout(&self) -> io::StdoutLock<'static> {
        self.has_written.set(true);
        io::stdout().lock()
    }

    /// Says what is being done, unless a program reads the output. It is done all the same if nobody reads.
    pub fn inform(&self, text: impl AsRef<str>) -> io::Result<()> {
        let is_for_people = matches!(self.formatter, Formatter::Table | Formatter::PrettyTable);
        match (is_for_people && !self.is_quiet).then(|| self.line(text)) {
            Some(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => Ok(()),
        }
    }

    pub fn line(&self, text: impl AsRef<str>) -> io::Result<()> {
        writeln!(self.stdout(), "{}", printable(text.as_ref()))
    }

    /// A command's result, as a sentence or as JSON.
    pub fn result(&self, text: impl AsRef<str>, json: Value) -> io::Result<()> {
        self.line(if self.is_json() { printable_json(&json) } else { text.as_ref().into() })
    }

    pub fn table(&self, columns: &[&str], rows: impl IntoIterator<Item = Vec<Value>>) -> io::Result<()> {
        let mut out = BufWriter::new(self.stdout());
        self.write_table(&mut out, columns, rows.into_iter())?;
        out.flush()
    }

    fn write_table(
        &self,
        out: &mut impl Write,
        columns: &[&str],
        rows: impl Iterator<Item = Vec<Value>>,
    ) -> io::Result<()> {
        let mut rows = rows.peekable();
        let has_rows = rows.peek().is_some();
        let header = (self.has_headers && has_rows).then(|| columns.iter().map(|&name| name.into()).collect());
        let (field, separator): (fn(&Value) -> String, _) = match self.formatter {
            Formatter::Table => (plain, "\t"),
            Formatter::Csv => (csv_field, ","),
            Formatter::Json => return write_json(out, columns, rows),
            Formatter::PrettyTable if has_rows => return writeln!(out, "{}", boxed(header, rows)),
            Formatter::PrettyTable => return Ok(()),
        };
        let mut lines = header.into_iter().chain(rows);
        lines.try_for_each(|row| writeln!(out, "{}", row.iter().map(field).collect::<Vec<_>>().join(separator)))
    }
}

/// One row on each line, as rabbitmqctl writes it.
fn write_json(out: &mut impl Write, columns: &[&str], rows: impl Iterator<Item = Vec<Value>>) -> io::Result<()> {
    writeln!(out, "[")?;
    for (index, row) in rows.enumerate() {
        let fields = columns.iter().zip(&row).map(|(name, value)| format!("\"{name}\":{}", printable_json(value)));
        writeln!(out, "{}{{{}}}", if index == 0 { "" } else { "," }, fields.collect::<Vec<_>>().join(","))?;
    }
    writeln!(out, "]")
}

fn boxed(header: Option<Vec<Value>>, rows: impl Iterator<Item = Vec<Value>>) -> Table {
    use comfy_table::TableComponent::{HorizontalLines, VerticalLines};
    let mut table = Table::new();
    table.load_preset(presets::UTF8_FULL).set_style(VerticalLines, '│').set_style(HorizontalLines, '─');
    table.add_rows(header.into_iter().chain(rows).map(|row| row.iter().map(plain).collect::<Vec<_>>()));
    table
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shown(formatter: Formatter, name: &str) -> String {
        let (output, mut out) =
            (Output { formatter, is_quiet: false, has_headers: true, has_written: false.into() }, Vec::new());
        output.write_table(&mut out, &["name", "n"], [vec![json!(name), json!(-1)]].into_iter()).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn control_characters_never_reach_the_terminal() {
        let name = "a\tb\n\x1b[2J\u{9b}\u{202e}";
        assert_eq!(shown(Formatter::Table, name), "name\tn\na\\tb\\n\\u{1b}[2J\\u{9b}\\u{202e}\t-1\n");
        for formatter in [Formatter::Json, Formatter::Csv, Formatter::PrettyTable] {
            assert!(!shown(formatter, name).chars().any(|c| c != '\n' && is_unprintable(c)));
        }
        let read: Value = serde_json::from_str(&shown(Formatter::Json, name)).unwrap();
        assert_eq!(read[0]["name"], name);
    }

    #[test]
    fn a_formula_stays_text_in_csv_and_a_number_stays_a_number() {
        assert_eq!(shown(Formatter::Csv, "=A1&\"x\""), "\"name\",\"n\"\n\"'=A1&\"\"x\"\"\",\"-1\"\n");
    }

    #[test]
    fn wide_characters_keep_a_box_aligned() {
        let expected = "┌────────┬────┐\n│ name   │ n  │\n├────────┼────┤\n│ 订单队 │ -1 │\n└────────┴────┘\n";
        assert_eq!(shown(Formatter::PrettyTable, "订单队"), expected);
    }
}
