//! Where settings come from: a flag, else an environment variable, else the file, else RabbitMQ's, else the default.
//!
//! The file's values become the flags' defaults, so one parser checks a setting wherever it is written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use clap::{Arg, Args, Command, FromArgMatches, Id, ValueHint};
use toml::{Table, Value};

use super::rabbitmq::{self, Inherited};
use super::{PASSWORD_VARIABLE, Settings};

/// Values that stand in for the flags' own defaults. Of two for one setting, the later counts.
pub struct Defaults {
    known: Command,
    values: BTreeMap<Id, Vec<String>>,
}

impl Default for Defaults {
    fn default() -> Self {
        Self { known: Settings::augment_args(Command::new("duemq")), values: BTreeMap::new() }
    }
}

impl Defaults {
    /// Reads RabbitMQ's settings, and over them DueMQ's own file. `file` may be of either kind.
    pub fn read(file: Option<&Path>, as_rabbitmq: bool) -> anyhow::Result<(Self, Inherited)> {
        let known = Self::default().known;
        let (own, conf) = match file.map(|file| (file, read(&known, file))) {
            None => (Vec::new(), None),
            Some((_, Ok(own))) => (own, None),
            Some((file, Err(_))) if rabbitmq::may_be_conf(file) => (Vec::new(), Some(file)),
            Some((file, Err(error))) => return Err(error.context(format!("in the settings file {}", file.display()))),
        };
        let (mut defaults, inherited) = rabbitmq::read(conf, as_rabbitmq)?;
        defaults.values.extend(own.into_iter().map(|(arg, values)| (arg.get_id().clone(), values)));
        Ok((defaults, inherited))
    }

    /// Checks the values as the flag would. A relative path is relative to the folder of `file`.
    pub(super) fn set(&mut self, key: &str, texts: Vec<String>, file: &Path) -> anyhow::Result<()> {
        self.values.insert(find(&self.known, key)?.get_id().clone(), Vec::new());
        texts.into_iter().try_for_each(|text| self.add(key, text, file))
    }

    /// Likewise one more item of a list.
    pub(super) fn add(&mut self, key: &str, text: String, file: &Path) -> anyhow::Result<()> {
        let arg = find(&self.known, key)?;
        self.values.entry(arg.get_id().clone()).or_default().extend(values(arg, Value::String(text), file)?);
        Ok(())
    }
}

/// Lets the flags of [`Settings`] in `command` come from the environment and from `defaults` as well.
pub fn with_sources(mut command: Command, defaults: &Defaults) -> Command {
    for arg in defaults.known.get_arguments() {
        let variable = format!("DUEMQ_{}", key_of(arg).to_uppercase());
        command = command.mut_arg(arg.get_id(), |arg| arg.env(variable).hide_env_values(true));
    }
    defaults.values.iter().fold(command, |command, (id, values)| {
        command.mut_arg(id, |arg| {
            let takes_values = arg.get_action().takes_values();
            arg.default_values(values).hide_default_value(takes_values)
        })
    })
}

/// An empty variable, such as Compose gives for `${NAME:-}`, counts as unset. Only a list can be empty.
pub fn without_empty_variables(command: Command) -> Command {
    command.mut_subcommands(without_empty_variables).mut_args(|arg| {
        let is_empty = arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
        if is_empty && !matches!(arg.get_action(), clap::ArgAction::Append) { arg.env(None) } else { arg }
    })
}

/// The data folder of a broker that has this settings file.
pub fn data_dir_in(file: &Path) -> anyhow::Result<PathBuf> {
    let (defaults, _) = Defaults::read(Some(file), is_as_rabbitmq())?;
    let command = without_empty_variables(with_sources(defaults.known.clone(), &defaults));
    Ok(Settings::from_arg_matches(&command.try_get_matches_from(["duemq"])?)?.data_dir)
}

/// Whether the environment says so, as that of the image does.
pub fn is_as_rabbitmq() -> bool {
    std::env::var_os("DUEMQ_AS_RABBITMQ").is_some_and(|value| value == "true")
}

fn key_of(arg: &Arg) -> String {
    arg.get_long().unwrap_or_default().replace('-', "_")
}

fn read<'a>(known: &'a Command, file: &Path) -> anyhow::Result<Vec<(&'a Arg, Vec<String>)>> {
    let text = std::fs::read_to_string(file)?;
    // The parser's own message quotes the line, which could hold a secret.
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let start = error.span().map_or(0, |span| span.start);
        anyhow!("line {}: {}", 1 + text.bytes().take(start).filter(|byte| *byte == b'\n').count(), error.message())
    })?;
    let mut entries: Vec<(&Arg, _)> = Vec::new();
    for (key, value) in flatten("", table) {
        let arg = find(known, &key)?;
        ensure!(entries.iter().all(|(earlier, _)| *earlier != arg), "'{key}' is set twice");
        entries.push((arg, values(arg, value, file).with_context(|| format!("bad value for '{key}'"))?));
    }
    Ok(entries)
}

/// `cert` in the table `tls` is `tls.cert`.
fn flatten(prefix: &str, table: Table) -> Vec<(String, Value)> {
    let entries = table.into_iter().map(|(key, value)| match value {
        Value::Table(inner) => flatten(&format!("{prefix}{key}."), inner),
        value => vec![(format!("{prefix}{key}"), value)],
    });
    entries.flatten().collect()
}

/// The setting whose name is most like `key`, if the likeness in percent is above `least`.
fn nearest(known: &Command, key: &str, least: u32) -> Option<String> {
    let likeness = |name: &String| (strsim::jaro(name, &key.to_lowercase()) * 100.0) as u32;
    known.get_arguments().map(key_of).max_by_key(likeness).filter(|name| likeness(name) > least)
}

/// Other programs set variables with this prefix too, as Kubernetes does for a service, so only near misses count.
pub fn warn_of_misspelt_variables() {
    let known = Settings::augment_args(Command::new("duemq"));
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let Some(key) = name.strip_prefix("DUEMQ_").filter(|_| name != PASSWORD_VARIABLE) else { continue };
        if let Some(meant) = nearest(&known, key, 90).map(|it| it.to_uppercase()).filter(|meant| meant != key) {
            tracing::warn!("the variable {name:?} is ignored; did you mean DUEMQ_{meant}?");
        }
    }
}

fn find<'a>(known: &'a Command, key: &str) -> anyhow::Result<&'a Arg> {
    let wanted = key.replace(['.', '-'], "_");
    known
        .get_arguments()
        .find(|arg| !["config", "as_rabbitmq"].contains(&arg.get_id().as_str()) && key_of(arg) == wanted)
        .ok_or_else(|| {
            let advice = match nearest(known, &wanted, 75).filter(|name| name != "config") {
                Some(name) => format!("did you mean '{name}'?"),
                None => "`duemq serve --help` lists the settings".into(),
            };
            anyhow!("unknown key '{}'; {advice}", key.escape_debug())
        })
}

fn values(arg: &Arg, value: Value, file: &Path) -> anyhow::Result<Vec<String>> {
    let items = match value {
        Value::Array(items) if matches!(arg.get_action(), clap::ArgAction::Append) => items,
        single => vec![single],
    };
    let checker = Command::new("duemq").no_binary_name(true).arg(
        Arg::new("value")
            .long("value")
            .value_parser(arg.get_value_parser().clone())
            .ignore_case(arg.is_ignore_case_set()),
    );
    let convert = |item| {
        let text = match item {
            Value::String(text) => text,
            Value::Integer(number) => number.to_string(),
            Value::Float(number) => number.to_string(),
            Value::Boolean(truth) => truth.to_string(),
            other => bail!("expected one text or number, not this {}", other.type_str()),
        };
        if let Err(error) = checker.clone().try_get_matches_from([format!("--value={text}")]) {
            let choices: Vec<_> = arg.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
            match std::error::Error::source(&error) {
                Some(cause) => bail!("{cause}"),
                None if choices.is_empty() => bail!("{}", error.kind()),
                None => bail!("expected one of {}", choices.join(", ")),
            }
        }
        // A path means the same wherever the broker, or `duemq ctl`, is started.
        let is_path = matches!(arg.get_value_hint(), ValueHint::AnyPath | ValueHint::FilePath | ValueHint::DirPath);
        let beside = |path: &str| file.with_file_name(path).to_string_lossy().into_owned();
        let value_name = arg.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str());
        Ok(match super::oauth2::split_path(value_name, &text) {
            Some((before, path)) => format!("{before}{}", beside(path.trim())),
            _ if is_path => beside(&text),
            _ => text,
        })
    };
    items.into_iter().map(convert).collect()
}
