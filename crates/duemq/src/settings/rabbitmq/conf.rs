//! The syntax of `rabbitmq.conf`. No error quotes a line, which could hold a password.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};

#[derive(Clone)]
pub struct Entry {
    pub key: String,
    pub value: String,
    /// A file and a line, or a variable.
    pub place: String,
    /// What a relative path is relative to.
    pub file: PathBuf,
}

impl Entry {
    pub fn of_variable(variable: &str, key: &str, value: &str) -> Self {
        Self { key: key.into(), value: value.into(), place: variable.into(), file: PathBuf::new() }
    }

    pub fn fault(&self, why: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{}: '{}': {why:#}", self.place, self.key.escape_debug())
    }

    pub fn is_true(&self) -> anyhow::Result<bool> {
        match self.value.as_str() {
            "true" | "on" => Ok(true),
            "false" | "off" => Ok(false),
            _ => Err(self.fault("expected true or false")),
        }
    }

    /// The rest of the key, in which a dot is written `\.`.
    pub fn name_after(&self, prefix: &str) -> String {
        self.key[prefix.len()..].replace("\\.", ".")
    }
}

/// The keys that nothing has taken yet. Of two with the same name, the later counts.
#[derive(Default)]
pub struct Conf(BTreeMap<String, Entry>);

pub fn read_text(file: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(!bytes.contains(&0), "{} is not text in UTF-8; save it so", file.display());
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

impl Conf {
    pub fn add(&mut self, entry: Entry) {
        self.0.insert(entry.key.clone(), entry);
    }

    pub fn add_text(&mut self, text: &str, file: &Path) -> anyhow::Result<()> {
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            if !line.is_empty() && !line.starts_with('#') {
                let place = format!("{}, line {number}", file.display());
                let (key, value) = setting(line).context(place.clone())?;
                self.add(Entry { key: key.into(), value, place, file: file.into() });
            }
        }
        Ok(())
    }

    pub fn take(&mut self, key: &str) -> Option<Entry> {
        self.0.remove(key)
    }

    /// Takes all of these keys, which have spaces between them, and gives the first that was set.
    pub fn take_first(&mut self, keys: &str) -> Option<Entry> {
        keys.split_whitespace().fold(None, |first, key| first.or(self.take(key)))
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn has_below(&self, prefix: &str) -> bool {
        self.keys().any(|key| key.starts_with(prefix))
    }

    pub fn take_below(&mut self, prefix: &str) -> Vec<Entry> {
        self.0.extract_if(.., |key, _| key.starts_with(prefix)).map(|(_, entry)| entry).collect()
    }

    pub fn into_entries(self) -> impl Iterator<Item = Entry> {
        self.0.into_values()
    }
}

fn setting(line: &str) -> anyhow::Result<(&str, String)> {
    ensure!(!line.starts_with(['[', '{', '%']), "expected key = value; neither Erlang terms nor sections are read");
    ensure!(!line.starts_with("include "), "include is not supported; put that file into conf.d");
    let is_key = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-\\".contains(c));
    let halves = line.split_once('=').map(|(key, rest)| (key.trim(), rest.trim()));
    let (key, rest) = halves.filter(|(key, _)| is_key(key)).context("expected key = value")?;
    let value = match rest.strip_prefix('\'').and_then(|rest| rest.split_once('\'')) {
        Some((quoted, after)) if after.is_empty() || after.trim().starts_with('#') => quoted,
        _ => rest.split('#').next().unwrap_or_default().trim(),
    };
    ensure!(!value.is_empty() || rest.starts_with('\''), "'{key}' has no value");
    ensure!(!value.contains(char::REPLACEMENT_CHARACTER), "the value of '{key}' is not UTF-8");
    let (value, is_login) =
        (with_variables(value)?, key.ends_with("_user") || key.ends_with("_pass") || key.ends_with("_vhost"));
    Ok((key, if is_login { value } else { tidy(&value) }))
}

/// Forgives double quotes and `True`. In a login, RabbitMQ takes those as they are.
fn tidy(value: &str) -> String {
    let value = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value);
    ["true", "false"].into_iter().find(|truth| truth.eq_ignore_ascii_case(value)).unwrap_or(value).into()
}

/// Replaces each `$(NAME)`.
fn with_variables(mut rest: &str) -> anyhow::Result<String> {
    let mut value = String::new();
    while let Some((before, (name, after))) = rest.split_once("$(").and_then(|(a, b)| Some((a, b.split_once(')')?))) {
        let Ok(content) = std::env::var(name.trim()) else { bail!("the variable {:?} is not set", name.trim()) };
        value.extend([before, &content]);
        rest = after;
    }
    Ok(value + rest)
}
