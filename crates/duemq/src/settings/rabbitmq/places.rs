//! The files and variables in which RabbitMQ looks for its settings.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::conf::read_text;
use super::translation::Translation;
use super::{erlang, system_path, variable};

const FOLDER: &str = "/etc/rabbitmq";
/// RabbitMQ's image has refused to start with these since 3.9.
const RETIRED_VARIABLES: [&str; 4] =
    ["RABBITMQ_SSL_", "RABBITMQ_MANAGEMENT_SSL_", "RABBITMQ_DEFAULT_USER_FILE", "RABBITMQ_DEFAULT_PASS_FILE"];
/// Parts of the names in `rabbitmq-env.conf` that decide who gets in, or where the data is.
const WEIGHTY_NAMES: [&str; 6] = ["CONFIG_FILE", "NODE_IP_ADDRESS", "NODE_PORT", "ERL_ARGS", "DEFAULT_", "MNESIA_"];

/// A file, or a folder like /etc/rabbitmq.
pub fn read_named(translation: &mut Translation, named: &Path) -> anyhow::Result<()> {
    if !named.is_dir() {
        return read_file(translation, named);
    }
    let is_known = ["rabbitmq.conf", "rabbitmq.config", "conf.d"].iter().any(|name| named.join(name).exists());
    ensure!(is_known, "{} is a folder with neither rabbitmq.conf nor conf.d", named.display());
    read_if_present(translation, &named.join("rabbitmq"))?;
    read_if_present(translation, &named.join("advanced"))?;
    read_folder(translation, &named.join("conf.d"))
}

pub fn read_all(translation: &mut Translation, named: Option<&Path>) -> anyhow::Result<()> {
    let path = |name, usual| variable(name).map_or_else(|| system_path(FOLDER).join(usual), PathBuf::from);
    match named.map(PathBuf::from).or(variable("RABBITMQ_CONFIG_FILE").map(PathBuf::from)) {
        Some(file) if named.is_some() || file.extension().is_some() => read_named(translation, &file)?,
        _ => read_if_present(translation, &path("RABBITMQ_CONFIG_FILE", "rabbitmq"))?,
    }
    read_if_present(translation, &path("RABBITMQ_ADVANCED_CONFIG_FILE", "advanced"))?;
    if let Some(folder) = variable("RABBITMQ_CONFIG_FILES").map(PathBuf::from) {
        let folder = if folder.ends_with("*.conf") { folder.with_file_name("") } else { folder };
        ensure!(folder.is_dir(), "RABBITMQ_CONFIG_FILES must name a folder, and {} is none", folder.display());
        read_folder(translation, &folder)?;
    } else {
        read_folder(translation, &system_path(FOLDER).join("conf.d"))?;
    }
    check_shell_file(translation, &path("RABBITMQ_CONF_ENV_FILE", "rabbitmq-env.conf"))?;
    check_plugins(translation, &path("RABBITMQ_ENABLED_PLUGINS_FILE", "enabled_plugins"))?;
    read_variables(translation)
}

/// With either ending. Docker makes an empty folder of a mounted file that the host lacks.
fn read_if_present(translation: &mut Translation, stem: &Path) -> anyhow::Result<()> {
    for file in ["conf", "config"].map(|ending| stem.with_extension(ending)) {
        if file.is_dir() {
            translation
                .warn(format!("{} is a folder, so it is not read; is the mounted file missing?", file.display()));
        } else if file.try_exists().with_context(|| format!("cannot read {}", file.display()))? {
            read_file(translation, &file)?;
        }
    }
    Ok(())
}

fn read_file(translation: &mut Translation, file: &Path) -> anyhow::Result<()> {
    let text = read_text(file)?;
    if file.extension().is_none_or(|ending| ending != "config") {
        return translation.conf.add_text(&text, file);
    }
    ensure!(
        erlang::list_items(&text).is_empty(),
        "{} has Erlang terms, which DueMQ does not read; move its settings to rabbitmq.conf, and remove it",
        file.display()
    );
    Ok(())
}

fn read_folder(translation: &mut Translation, folder: &Path) -> anyhow::Result<()> {
    if !folder.exists() {
        return Ok(());
    }
    let files =
        crate::folders::files_in(folder, "conf").with_context(|| format!("cannot read {}", folder.display()))?;
    files.iter().try_for_each(|file| read_file(translation, file))
}

fn check_shell_file(translation: &mut Translation, file: &Path) -> anyhow::Result<()> {
    if file.is_file() {
        let text = read_text(file)?;
        let names = text.lines().filter(|line| !line.trim().starts_with('#')).filter_map(|line| line.split_once('='));
        for (name, _) in names {
            ensure!(
                !WEIGHTY_NAMES.iter().any(|weighty| name.contains(weighty)),
                "{} sets {:?}, but DueMQ does not run that file; set it in the environment, with RABBITMQ_ in front",
                file.display(),
                name.trim()
            );
        }
        translation.inherited.passed_over.push(file.display().to_string());
    }
    Ok(())
}

fn check_plugins(translation: &mut Translation, file: &Path) -> anyhow::Result<()> {
    let list = match variable("RABBITMQ_ENABLED_PLUGINS") {
        Some(list) => list,
        None if file.is_file() => read_text(file)?,
        None => return Ok(()),
    };
    let mut missing = erlang::list_items(&list);
    missing.retain(|name| name != "ALL" && !duemq_ctl::BUILT_IN_PLUGINS.contains(&name.as_str()));
    if !missing.is_empty() {
        translation.warn(format!("DueMQ does not have these enabled plugins: {}", missing.join(", ").escape_debug()));
    }
    Ok(())
}

fn read_variables(translation: &mut Translation) -> anyhow::Result<()> {
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let is_retired = RETIRED_VARIABLES.iter().any(|start| name.starts_with(start)) && variable(&name).is_some();
        ensure!(!is_retired, "neither DueMQ nor RabbitMQ reads {name:?}; use rabbitmq.conf");
    }
    for name in ["RABBITMQ_SERVER_ERL_ARGS", "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "RABBITMQ_SERVER_START_ARGS"] {
        let (entries, has_tuning) = erlang::settings(name, &variable(name).unwrap_or_default());
        entries.into_iter().for_each(|entry| translation.conf.add(entry));
        translation.inherited.passed_over.extend(has_tuning.then(|| name.into()));
    }
    let idle = ["RABBITMQ_ERLANG_COOKIE", "RABBITMQ_NODENAME", "RABBITMQ_VM_MEMORY_HIGH_WATERMARK"];
    translation.inherited.passed_over.extend(idle.into_iter().filter(|it| variable(it).is_some()).map(String::from));
    Ok(())
}
