//! The keys below `auth_oauth2`. Those of a resource server or a provider are the same with a name and without.

use std::collections::BTreeSet;

use super::conf::{Conf, Entry};
use super::translation::Translation;

const ROOT: &str = "auth_oauth2.";
/// A key that ends in a dot is a list, and one that ends in `=` is a list whose items have names.
const SERVER_KEYS: &str =
    "resource_server_type verify_aud require_exp scope_prefix additional_scopes_key preferred_username_claims.";
const PROVIDER_KEYS: &str = "issuer jwks_uri discovery_endpoint_path default_key https.cacertfile algorithms.
    signing_keys= discovery_endpoint_params=";

/// An entry, the setting that it gives a value after `oauth2_`, and that value.
type Item = (Entry, String, String);

pub fn translate(translation: &mut Translation) -> anyhow::Result<()> {
    let conf = &mut translation.conf;
    if let Some(entry) = conf.take_first("auth_oauth2.jwks_uri auth_oauth2.jwks_url") {
        conf.add(Entry { key: "auth_oauth2.jwks_uri".into(), ..entry });
    }
    let mut items = of_server(conf, ROOT, "resource_server_id default_oauth_provider");
    items.extend(take(conf, ROOT, PROVIDER_KEYS));
    for group in ["resource_servers", "oauth_providers"] {
        let start = format!("{ROOT}{group}.");
        let names: BTreeSet<String> =
            conf.keys().filter_map(|key| Some(split_name(key.strip_prefix(&start)?)?.0.into())).collect();
        for name in names {
            let (prefix, name) = (format!("{start}{name}."), name.replace("\\.", "."));
            let own = match group {
                "resource_servers" => of_server(conf, &prefix, "id oauth_provider_id"),
                _ => take(conf, &prefix, PROVIDER_KEYS),
            };
            items.extend(
                own.into_iter().map(|(entry, key, value)| (entry, group.into(), format!("{name}.{key}={value}"))),
            );
        }
    }
    items
        .into_iter()
        .try_for_each(|(entry, setting, value)| translation.add_from(&entry, &format!("oauth2_{setting}"), value))
}

/// At the first dot that is not written `\.`.
fn split_name(key: &str) -> Option<(&str, &str)> {
    let (at, _) = key.match_indices('.').find(|(at, _)| !key[..*at].ends_with('\\'))?;
    Some((&key[..at], &key[at + 1..]))
}

/// What a key of a named resource server or provider is called without the name.
pub fn without_name(key: &str) -> Option<String> {
    let groups = ["auth_oauth2.resource_servers.", "auth_oauth2.oauth_providers."];
    Some(format!("{ROOT}{}", split_name(groups.iter().find_map(|group| key.strip_prefix(group))?)?.1))
}

fn take(conf: &mut Conf, prefix: &str, keys: &str) -> Vec<Item> {
    let mut items = Vec::new();
    for key in keys.split_whitespace() {
        let name = key.trim_end_matches(['.', '=']);
        let below = format!("{prefix}{name}.");
        let entries =
            if name == key { Vec::from_iter(conf.take(&format!("{prefix}{key}"))) } else { conf.take_below(&below) };
        for entry in entries {
            let label = if key.ends_with('=') { entry.name_after(&below) + "=" } else { String::new() };
            let value = label + &entry.value;
            items.push((entry, name.replace('.', "_"), value));
        }
    }
    items
}

fn of_server(conf: &mut Conf, prefix: &str, own_keys: &str) -> Vec<Item> {
    [take(conf, prefix, own_keys), take(conf, prefix, SERVER_KEYS), scope_aliases(conf, prefix)].concat()
}

/// An alias is the end of its key, or the value of `N.alias` beside an `N.scope`.
fn scope_aliases(conf: &mut Conf, prefix: &str) -> Vec<Item> {
    let below = format!("{prefix}scope_aliases.");
    let (names, scopes): (Vec<_>, Vec<_>) =
        conf.take_below(&below).into_iter().partition(|entry| entry.key[below.len()..].ends_with(".alias"));
    let item = |entry: Entry| {
        let named = names.iter().find(|name| name.key.strip_suffix(".alias") == entry.key.strip_suffix(".scope"));
        let rule =
            format!("{}={}", named.map_or_else(|| entry.name_after(&below), |name| name.value.clone()), entry.value);
        (entry, "scope_aliases".into(), rule)
    };
    scopes.into_iter().map(item).collect()
}
