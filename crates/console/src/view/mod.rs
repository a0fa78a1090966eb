//! The parts that pages are made of. Only their templates make markup, and they escape all that they are given.

pub mod chart;
pub mod form;
pub mod format;
pub mod graph;
mod inline;
mod page;
mod table;

pub use inline::{Inline, Show, Tone};
pub use page::{Card, Facts, Flash, Frame, MenuEntry, Page, Path, Payload, Search, Tabs, Tile, Tiles, Width, notice};
pub use table::{Column, Empty, Selection, Table};

use std::fmt;

use askama::Template;
use askama::filters::HtmlSafe;

/// What a template rendered. There is no other way to make one, so a plain string cannot pass for markup.
#[derive(Clone, Debug, Default)]
pub struct Html(String);

impl<T: Template> From<T> for Html {
    fn from(template: T) -> Self {
        Self(template.render().expect("templates hold only values that can be displayed"))
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

impl fmt::Display for Html {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl HtmlSafe for Html {}
