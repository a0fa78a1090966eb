//! Settings that exist once for each name, written `NAME.KEY=VALUE`. The parser of their flags reads them too.

use std::collections::BTreeMap;

use anyhow::anyhow;
use clap::error::ErrorKind;
use clap::{ArgMatches, Args, Command};

/// Keys that a named resource server calls otherwise than the first one.
const SYNONYMS: [(&str, &str); 2] = [("id", "resource_server_id"), ("oauth_provider_id", "default_oauth_provider")];

#[derive(Clone)]
pub struct Item {
    name: String,
    flag: String,
}

/// Without defaults, so that only what is given changes.
fn matches<'a, T: Args>(flags: impl IntoIterator<Item = &'a str>) -> Result<ArgMatches, String> {
    let parser = T::augment_args_for_update(Command::new("duemq").no_binary_name(true));
    let parsed = parser.mut_args(|arg| arg.default_value(None)).try_get_matches_from(flags);
    parsed.map_err(|error| match error.kind() {
        ErrorKind::UnknownArgument => "there is no such key".into(),
        ErrorKind::ArgumentConflict => "a key that takes one value is set twice".into(),
        kind => std::error::Error::source(&error).map_or(kind.to_string(), ToString::to_string),
    })
}

pub fn item<T: Args>(text: &str) -> Result<Item, String> {
    let parts = text.split_once('=').and_then(|(path, value)| Some((path.trim().rsplit_once('.')?, value.trim())));
    let ((name, key), value) = parts.ok_or("expected NAME.KEY=VALUE")?;
    let setting = SYNONYMS.iter().find(|(synonym, _)| *synonym == key).map_or(key, |(_, setting)| setting);
    let flag = format!("--oauth2-{}={value}", setting.replace('_', "-"));
    matches::<T>([&*flag]).map_err(|why| format!("cannot set {key:?} for {name:?}: {why}"))?;
    Ok(Item { name: name.into(), flag })
}

/// For each name, what `usual` gives with the changes of its items. Several items for one key make a list.
pub fn gather<T: Args>(items: &[Item], usual: impl Fn(&str) -> T) -> anyhow::Result<BTreeMap<&str, T>> {
    let mut flags = BTreeMap::<_, Vec<_>>::new();
    items.iter().for_each(|item| flags.entry(&*item.name).or_default().push(&*item.flag));
    let build = |(name, flags)| {
        let given = matches::<T>(flags).map_err(|why| anyhow!("in the OAuth 2 settings of {name:?}: {why}"))?;
        let mut settings = usual(name);
        settings.update_from_arg_matches(&given)?;
        Ok((name, settings))
    };
    flags.into_iter().map(build).collect()
}
