//! A table, with its paging, its selection, and what it says when it is empty.

use askama::Template;

use super::{Inline, Tone};

pub struct Column {
    title: &'static str,
    class: &'static str,
    href: Option<String>,
    order: Option<&'static str>,
}

impl Column {
    pub const PICK: Self = Self::new("", "pick");
    pub const ACTIONS: Self = Self::new("", "actions");

    const fn new(title: &'static str, class: &'static str) -> Self {
        Self { title, class, href: None, order: None }
    }

    pub const fn text(title: &'static str) -> Self {
        Self::new(title, "")
    }

    pub const fn number(title: &'static str) -> Self {
        Self::new(title, "number")
    }

    /// Its title leads to the table sorted by it. `descending` is `None` unless it is sorted so now.
    pub fn sorts(self, href: String, descending: Option<bool>) -> Self {
        Self { href: Some(href), order: descending.map(|down| if down { "descending" } else { "ascending" }), ..self }
    }
}

/// What is missing, and what to do next.
#[derive(Default)]
pub struct Empty {
    title: &'static str,
    advice: Inline,
    action: Option<Inline>,
}

impl Empty {
    pub fn new(title: &'static str, advice: impl Into<Inline>) -> Self {
        Self { title, advice: advice.into(), action: None }
    }

    pub fn action(self, text: &'static str, href: String) -> Self {
        Self { action: Some(Inline::Button(text, href, Tone::Neutral)), ..self }
    }

    pub fn action_if(self, is_allowed: bool, text: &'static str, href: String) -> Self {
        if is_allowed { self.action(text, href) } else { self }
    }
}

/// Buttons that take the picked rows, and the parameters that say whose rows they are, to another page.
pub struct Selection {
    pub subject: Vec<(&'static str, String)>,
    pub buttons: Vec<(&'static str, &'static str, Tone)>,
}

#[derive(Template)]
#[template(path = "table.html")]
pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<Inline>>,
    empty: Empty,
    pub selection: Option<Selection>,
    /// For example "Page 2 of 5".
    pub position: String,
    pub previous: Option<(&'static str, String)>,
    pub next: Option<String>,
}

impl Table {
    pub fn new(columns: impl Into<Vec<Column>>, rows: impl IntoIterator<Item = Vec<Inline>>, empty: Empty) -> Self {
        let (columns, rows) = (columns.into(), rows.into_iter().collect());
        Self { columns, rows, empty, selection: None, position: String::new(), previous: None, next: None }
    }
}
