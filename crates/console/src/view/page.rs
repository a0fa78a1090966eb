//! A page, its frame, and the blocks that fill it.

use askama::Template;
use duemq_wire::printable;

use super::{Html, Inline, Tone};

/// What a handler makes. The frame is put around it afterwards.
#[derive(Default)]
pub struct Page {
    title: String,
    lead: Inline,
    actions: Vec<Html>,
    warnings: Vec<Inline>,
    blocks: Vec<Html>,
}

impl Page {
    pub fn new(title: impl AsRef<[u8]>, lead: impl Into<Inline>) -> Self {
        Self { title: printable(title), lead: lead.into(), ..Self::default() }
    }

    pub fn action(self, text: &'static str, href: String, tone: Tone) -> Self {
        self.tool(Inline::Button(text, href, tone))
    }

    /// A button is offered only to a user who may press it.
    pub fn action_if(self, is_allowed: bool, text: &'static str, href: String, tone: Tone) -> Self {
        if is_allowed { self.action(text, href, tone) } else { self }
    }

    /// Puts a warning above all blocks.
    pub fn warned(mut self, warning: Option<Inline>) -> Self {
        self.warnings.extend(warning);
        self
    }

    /// Stands beside the title.
    pub fn tool(mut self, tool: impl Into<Html>) -> Self {
        self.actions.push(tool.into());
        self
    }

    pub fn with(mut self, block: impl Into<Html>) -> Self {
        self.blocks.push(block.into());
        self
    }

    pub fn with_all(self, blocks: impl IntoIterator<Item = impl Into<Html>>) -> Self {
        blocks.into_iter().fold(self, Self::with)
    }

    /// Blocks that the script fetches again every few seconds.
    pub fn live<B: Into<Html>>(self, blocks: impl IntoIterator<Item = B>) -> Self {
        let live = Live { number: self.blocks.len(), blocks: blocks.into_iter().map(Into::into).collect() };
        self.with(live)
    }

    /// The whole document. Before sign-in there is no frame.
    pub fn document(&self, frame: Option<Frame>, flash: Option<Flash>) -> Html {
        Document { page: self, frame, flash, now: jiff::Timestamp::now().as_millisecond() }.into()
    }
}

#[derive(Template)]
#[template(ext = "html", source = r#"<div class="blocks" id="live-{{ number }}" data-live>{{ blocks }}</div>"#)]
struct Live {
    number: usize,
    blocks: Html,
}

#[derive(Template)]
#[template(path = "page.html")]
struct Document<'a> {
    page: &'a Page,
    frame: Option<Frame>,
    flash: Option<Flash>,
    now: i64,
}

/// What a page says about the action that led to it.
pub type Flash = (Tone, Inline);

pub struct Frame {
    pub user: String,
    /// Where they change their password, if the broker has one for them.
    pub account: Option<String>,
    pub token: String,
    pub vhost: String,
    /// Each with the address of this section in it.
    pub vhosts: Vec<(String, String)>,
    pub home: String,
    pub entries: Vec<MenuEntry>,
}

pub struct MenuEntry {
    pub starts_group: Option<&'static str>,
    pub label: &'static str,
    pub icon: &'static str,
    pub href: String,
    pub current: bool,
}

#[derive(Clone, Copy)]
pub enum Width {
    Half,
    Third,
    TwoThirds,
}

#[derive(Template)]
#[template(path = "card.html")]
pub struct Card {
    title: String,
    note: Option<Inline>,
    tools: Vec<Html>,
    body: Html,
    width: &'static str,
}

impl Card {
    pub fn new(title: impl Into<String>, body: impl Into<Html>) -> Self {
        Self { title: title.into(), note: None, tools: Vec::new(), body: body.into(), width: "" }
    }

    pub fn note(self, note: impl Into<Inline>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    pub fn tool(mut self, tool: impl Into<Html>) -> Self {
        self.tools.push(tool.into());
        self
    }

    pub fn action_if(self, is_allowed: bool, text: &'static str, href: String) -> Self {
        if is_allowed { self.tool(Inline::Button(text, href, Tone::Neutral)) } else { self }
    }

    pub fn width(self, width: Width) -> Self {
        let width = match width {
            Width::Half => "half",
            Width::Third => "third",
            Width::TwoThirds => "two-thirds",
        };
        Self { width, ..self }
    }
}

#[derive(Template)]
#[template(ext = "html", source = r#"<p class="notice {{ tone }}">{{ text }}</p>"#)]
struct Notice {
    tone: Tone,
    text: Inline,
}

pub fn notice(tone: Tone, text: impl Into<Inline>) -> Html {
    Notice { tone, text: text.into() }.into()
}

/// A headline figure.
pub struct Tile {
    label: &'static str,
    figure: Inline,
    note: Inline,
    tone: Tone,
}

impl Tile {
    pub fn new(label: &'static str, figure: impl Into<Inline>, note: impl Into<Inline>) -> Self {
        Self { label, figure: figure.into(), note: note.into(), tone: Tone::Neutral }
    }

    pub fn warn_if(self, is_worrying: bool) -> Self {
        Self { tone: if is_worrying { Tone::Warn } else { self.tone }, ..self }
    }
}

#[derive(Template)]
#[template(path = "tiles.html")]
pub struct Tiles(pub Vec<Tile>);

/// Names and their values.
#[derive(Default, Template)]
#[template(path = "facts.html")]
pub struct Facts(pub Vec<(Inline, Inline)>);

impl Facts {
    pub fn with(mut self, name: &str, value: impl Into<Inline>) -> Self {
        self.0.push((name.into(), value.into()));
        self
    }

    pub fn with_some(self, name: &str, value: Option<impl Into<Inline>>) -> Self {
        value.into_iter().fold(self, |facts, value| facts.with(name, value))
    }
}

/// Steps in order, each with a headline and its details.
#[derive(Template)]
#[template(path = "path.html")]
pub struct Path(pub Vec<(Tone, Inline, Inline)>);

#[derive(Template)]
#[template(path = "payload.html")]
pub struct Payload {
    pub text: String,
    /// Whether its lines are columns, which must not wrap.
    pub is_lined_up: bool,
}

/// Links to the variants of a view: a text, an address, and whether it is the current one.
#[derive(Template)]
#[template(path = "tabs.html")]
pub struct Tabs(pub Vec<(&'static str, String, bool)>);

/// A field that asks for a page again with one more parameter.
#[derive(Template)]
#[template(path = "search.html")]
pub struct Search {
    pub path: &'static str,
    pub kept: Vec<(&'static str, String)>,
    pub name: &'static str,
    pub value: String,
    pub label: &'static str,
    pub submit: &'static str,
}
