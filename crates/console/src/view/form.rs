//! A form, which shows again what was typed and what was wrong with it.

use askama::Template;

use super::{Html, Inline, Tone, notice};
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
    hint: String,
    initial: String,
    required: bool,
    autocomplete: &'static str,
    only_if: Option<(&'static str, &'static str)>,
    preview: Option<(&'static str, &'static str)>,
    aliases: &'static [&'static str],
    mask: Option<fn(&str) -> String>,
}

impl Field {
    fn new(name: &'static str, label: &'static str, control: Control) -> Self {
        let (hint, initial, required, only_if, preview, aliases, mask) = Default::default();
        Self { name, label, control, hint, initial, required, autocomplete: "off", only_if, preview, aliases, mask }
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

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: hint.into(), ..self }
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

    /// The headers, arguments or keys by which the broker's errors know it.
    pub fn known_as(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    /// For a text with a secret in it, which is sent back only as this function leaves it.
    pub fn masked(self, mask: fn(&str) -> String) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// The error with this field's label in place of the broker's name for it, if that is there.
    fn reword(&self, text: &str) -> Option<String> {
        let lower = text.to_ascii_lowercase();
        let spellings = self.aliases.iter().flat_map(|name| {
            let bare = name.contains('-').then(|| (*name).to_owned());
            ["header ", "arg ", ""].map(|kind| format!("{kind}'{name}'")).into_iter().chain(bare)
        });
        let (at, found) = spellings.into_iter().find_map(|it| Some((lower.find(&it)?, it)))?;
        Some(format!("{}“{}”{}", &text[..at], self.label, &text[at + found.len()..]))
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
    /// What else the user should know before they answer.
    details: Vec<Html>,
    fields: Vec<Field>,
    submit: &'static str,
    tone: Tone,
    back: Option<String>,
}

impl Form {
    pub fn new(title: impl Into<String>, submit: &'static str, fields: impl Into<Vec<Field>>) -> Self {
        let (title, fields) = (title.into(), fields.into());
        Self {
            title,
            lead: Inline::default(),
            question: None,
            details: Vec::new(),
            fields,
            submit,
            tone: Tone::Accent,
            back: None,
        }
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

    pub fn with_all(mut self, details: impl IntoIterator<Item = impl Into<Html>>) -> Self {
        self.details.extend(details.into_iter().map(Into::into));
        self
    }

    pub fn warnings(self, warnings: impl IntoIterator<Item = Inline>) -> Self {
        self.with_all(warnings.into_iter().map(|text| notice(Tone::Warn, text)))
    }

    pub fn back(self, href: String) -> Self {
        Self { back: Some(href), ..self }
    }

    fn has_file(&self) -> bool {
        self.fields.iter().any(|field| matches!(field.control, Control::Input("file")))
    }

    /// Without the spaces around each line of text, which nobody sees. What the form was filled in with stays as it is.
    pub fn tidy(&self, sent: &Input) -> Input {
        let is_typed = |name: &str, value: &str| {
            let field = self.fields.iter().find(|field| field.name == name);
            field.is_some_and(|field| matches!(field.control, Control::Input("text")) && field.initial != value)
        };
        let tidied = sent.pairs().map(|(name, value)| (name, if is_typed(name, value) { value.trim() } else { value }));
        tidied.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    /// Puts an error of the broker into the words of the form.
    pub fn blame(&self, problem: Problem, sent: &Input) -> Problem {
        let mut filled = self.fields.iter().filter(|field| problem.field.is_none() && sent.is_set(field.name));
        filled.find_map(|field| Some(Problem::at(field.name, field.reword(&problem.text)?))).unwrap_or(problem)
    }

    pub fn render(&self, filling: Filling) -> Html {
        Filled { form: self, filling }.into()
    }
}

/// What differs from one showing of a form to the next.
#[derive(Default)]
pub struct Filling<'a> {
    pub token: &'a str,
    pub once: String,
    /// The one that it acts in, if it is about one.
    pub vhost: Option<&'a String>,
    pub refused: Option<(&'a Input, &'a Problem)>,
    /// What it would do, and the value with which it says that this was seen.
    pub review: Option<(Html, String)>,
}

#[derive(Template)]
#[template(path = "form.html")]
struct Filled<'a> {
    form: &'a Form,
    filling: Filling<'a>,
}

impl Filled<'_> {
    /// A password is never sent back, and a file cannot be.
    fn value(&self, field: &Field) -> String {
        match (&field.control, self.filling.refused.map(|(sent, _)| sent.get(field.name)), field.mask) {
            (Control::Input("password" | "file"), ..) => String::new(),
            (_, Some(sent), Some(mask)) if sent.contains('@') && sent != field.initial => mask(sent),
            (_, sent, _) => sent.unwrap_or(&field.initial).to_owned(),
        }
    }

    fn attributes(&self, field: &Field) -> Html {
        let wrong = self.filling.refused.and_then(|(_, problem)| problem.field);
        let first = self.form.fields.first().filter(|_| self.filling.review.is_none());
        let focus = wrong.or(first.map(|first| first.name));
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
