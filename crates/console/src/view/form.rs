//! A form, which shows again what was typed and what was wrong with it.

use askama::Template;

use super::{Html, Inline, Tone};
use crate::input::{Input, Problem};

enum Control {
    /// With its HTML type.
    Input(&'static str),
    /// With its height in lines.
    Area(u8),
    Checkbox,
    /// Values and their texts.
    Select(Vec<(String, String)>),
}

pub struct Field {
    name: &'static str,
    label: &'static str,
    control: Control,
    hint: &'static str,
    initial: String,
    required: bool,
    autocomplete: &'static str,
    only_if: Option<(&'static str, &'static str)>,
    preview: Option<(&'static str, &'static str)>,
}

impl Field {
    fn new(name: &'static str, label: &'static str, control: Control) -> Self {
        let (initial, autocomplete) = (String::new(), "off");
        Self { name, label, control, hint: "", initial, required: false, autocomplete, only_if: None, preview: None }
    }

    pub fn text(name: &'static str, label: &'static str) -> Self {
        Self::new(name, label, Control::Input("text"))
    }

    pub fn password(name: &'static str, label: &'static str) -> Self {
        Self::new(name, label, Control::Input("password")).autocomplete("new-password")
    }

    pub fn date_time(name: &'static str, label: &'static str) -> Self {
        Self::new(name, label, Control::Input("datetime-local"))
    }

    pub fn file(name: &'static str, label: &'static str) -> Self {
        Self::new(name, label, Control::Input("file"))
    }

    pub fn area(name: &'static str, label: &'static str, rows: u8) -> Self {
        Self::new(name, label, Control::Area(rows))
    }

    pub fn checkbox(name: &'static str, label: &'static str, is_set: bool) -> Self {
        Self::new(name, label, Control::Checkbox).initial(if is_set { "on" } else { "" })
    }

    pub fn select(name: &'static str, label: &'static str, choices: &[(&str, &str)]) -> Self {
        let choices = choices.iter().map(|(value, text)| ((*value).to_owned(), (*text).to_owned()));
        Self::new(name, label, Control::Select(choices.collect()))
    }

    pub fn hint(self, hint: &'static str) -> Self {
        Self { hint, ..self }
    }

    pub fn initial(self, initial: impl Into<String>) -> Self {
        Self { initial: initial.into(), ..self }
    }

    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub fn autocomplete(self, autocomplete: &'static str) -> Self {
        Self { autocomplete, ..self }
    }

    /// The script hides it unless the `other` field has one of these values, which have spaces between them.
    pub fn only_if(self, other: &'static str, values: &'static str) -> Self {
        Self { only_if: Some((other, values)), ..self }
    }

    /// The script shows under it what `path` makes of it and the `other` field.
    pub fn preview(self, path: &'static str, other: &'static str) -> Self {
        Self { preview: Some((path, other)), ..self }
    }
}

/// It is sent to the address of its own page, whose query says what it is about.
pub struct Form {
    pub title: String,
    pub lead: Inline,
    question: Option<Inline>,
    fields: Vec<Field>,
    submit: &'static str,
    tone: Tone,
    back: Option<String>,
}

impl Form {
    pub fn new(title: impl Into<String>, submit: &'static str, fields: impl Into<Vec<Field>>) -> Self {
        let (title, fields) = (title.into(), fields.into());
        Self { title, lead: Inline::default(), question: None, fields, submit, tone: Tone::Accent, back: None }
    }

    /// Asks before something that cannot be undone, and says what will happen.
    pub fn confirm(title: impl Into<String>, submit: &'static str, outcome: impl IntoIterator<Item = Inline>) -> Self {
        Self { question: Some(Inline::words(outcome)), tone: Tone::Bad, ..Self::new(title, submit, []) }
    }

    /// For a question about something that loses nothing.
    pub fn harmless(self) -> Self {
        Self { tone: Tone::Accent, ..self }
    }

    pub fn lead(self, lead: impl Into<Inline>) -> Self {
        Self { lead: lead.into(), ..self }
    }

    pub fn back(self, href: String) -> Self {
        Self { back: Some(href), ..self }
    }

    fn has_file(&self) -> bool {
        self.fields.iter().any(|field| matches!(field.control, Control::Input("file")))
    }

    pub fn render(&self, token: &str, refused: Option<(&Input, &Problem)>) -> Html {
        let (sent, problem) = refused.unzip();
        Filled { form: self, token, sent, problem }.into()
    }
}

#[derive(Template)]
#[template(path = "form.html")]
struct Filled<'a> {
    form: &'a Form,
    token: &'a str,
    sent: Option<&'a Input>,
    problem: Option<&'a Problem>,
}

impl Filled<'_> {
    /// A password is never sent back, and a file cannot be.
    fn value<'a>(&'a self, field: &'a Field) -> &'a str {
        match (&field.control, self.sent) {
            (Control::Input("password" | "file"), _) => "",
            (_, Some(sent)) => sent.get(field.name),
            (_, None) => &field.initial,
        }
    }

    fn attributes(&self, field: &Field) -> Html {
        let wrong = self.problem.and_then(|problem| problem.field);
        let focus = wrong.or(self.form.fields.first().map(|first| first.name));
        Attributes { field, is_wrong: wrong == Some(field.name), has_focus: focus == Some(field.name) }.into()
    }
}

#[derive(Template)]
#[template(path = "attributes.html")]
struct Attributes<'a> {
    field: &'a Field,
    is_wrong: bool,
    has_focus: bool,
}
