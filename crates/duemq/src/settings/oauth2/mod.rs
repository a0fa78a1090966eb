//! The settings of OAuth 2. Each is named as RabbitMQ's is after `auth_oauth2.`.

mod named;
mod provider;
mod resource_server;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use anyhow::{Context, ensure};
use duemq_auth::oauth2::Tokens;

use self::provider::ProviderSettings;
use self::resource_server::ResourceServerSettings;

/// How the help shows a value whose second half is a path.
const NAMED_FILES: &str = "ID=FILE";
const NAMED_SETTINGS: &str = "NAME.KEY=VALUE";

/// Splits a value that the help shows by this name before the path that it ends in, if it has one.
pub(super) fn split_path<'a>(value_name: &str, text: &'a str) -> Option<(&'a str, &'a str)> {
    let (name, rest) = text.split_once('=')?;
    let path = match (value_name, name.trim().rsplit('.').next()?) {
        (NAMED_FILES, _) | (NAMED_SETTINGS, "https_cacertfile") => rest,
        (NAMED_SETTINGS, "signing_keys") => rest.split_once('=')?.1,
        _ => return None,
    };
    Some(text.split_at(text.len() - path.len()))
}

#[derive(clap::Args)]
#[command(next_help_heading = "OAuth 2")]
pub struct OAuth2Settings {
    #[command(flatten)]
    resource_server: ResourceServerSettings,
    #[command(flatten)]
    provider: ProviderSettings,
    /// Further resource servers, such as dev.scope_prefix=dev- or dev.oauth_provider_id=test
    #[arg(long, value_name = NAMED_SETTINGS, value_delimiter = ',', value_parser = named::item::<ResourceServerSettings>)]
    oauth2_resource_servers: Vec<named::Item>,
    /// Further identity providers, such as test.issuer=URL
    #[arg(long, value_name = NAMED_SETTINGS, value_delimiter = ',', value_parser = named::item::<ProviderSettings>)]
    oauth2_oauth_providers: Vec<named::Item>,
}

impl OAuth2Settings {
    pub(super) fn is_set(&self) -> bool {
        let has_named = !self.oauth2_resource_servers.is_empty() || !self.oauth2_oauth_providers.is_empty();
        self.resource_server.oauth2_resource_server_id.is_some() || self.provider.is_set() || has_named
    }

    /// Only the providers that a resource server names are asked for their keys.
    pub(super) fn start(&self) -> anyhow::Result<Tokens> {
        let providers = named::gather(&self.oauth2_oauth_providers, |_| self.provider.for_another())?;
        let further = named::gather(&self.oauth2_resource_servers, |name| {
            let mut usual = self.resource_server.clone();
            usual.oauth2_resource_server_id = Some(name.into());
            usual
        })?;
        let start = |name: Option<&str>| {
            let Some(name) = name else { return self.provider.start() };
            let provider = providers.get(name).with_context(|| format!("oauth2_oauth_providers has no {name:?}"))?;
            provider.start().with_context(|| format!("in the OAuth 2 provider {name:?}"))
        };
        let (mut tokens, mut verifiers) = (Tokens(Vec::new()), BTreeMap::new());
        for settings in [&self.resource_server].into_iter().chain(further.values()) {
            let Some(server) = settings.resource_server() else { continue };
            ensure!(
                tokens.0.iter().all(|(it, _)| it.id != server.id),
                "two resource servers have the id {:?}",
                server.id
            );
            let name = settings.oauth2_default_oauth_provider.as_deref();
            if let Entry::Vacant(place) = verifiers.entry(name) {
                place.insert(Arc::new(start(name)?));
            }
            tokens.0.push((server, verifiers[&name].clone()));
        }
        ensure!(!tokens.0.is_empty(), "OAuth 2 needs oauth2_resource_server_id, such as rabbitmq");
        Ok(tokens)
    }
}
