//! The settings of one identity provider: where its keys come from, and how its tokens are signed.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ArgAction;
use duemq_auth::oauth2::{Algorithm, Key, KeySource, Provider, Settings, Verifier};

use super::NAMED_FILES;
use crate::certificates;

fn algorithm(text: &str) -> Result<Algorithm, &'static str> {
    text.trim().parse().map_err(|_| "expected RS, PS or HS with 256, 384 or 512, or ES256, ES384 or EdDSA")
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (id, file) = text.split_once('=').ok_or("expected a key's id and its file, such as key-1=public.pem")?;
    Ok((id.trim().into(), file.trim().into()))
}

#[derive(Clone, clap::Args)]
pub struct ProviderSettings {
    /// The identity provider's address, by which its keys are discovered
    #[arg(long, value_name = "URL")]
    oauth2_issuer: Option<String>,
    /// The address of its keys, instead of discovery
    #[arg(long, value_name = "URL")]
    oauth2_jwks_uri: Option<String>,
    /// Where below the issuer its discovery document is
    #[arg(long, value_name = "PATH", default_value = ".well-known/openid-configuration")]
    oauth2_discovery_endpoint_path: String,
    /// The query for that document
    #[arg(long, value_name = "NAME=VALUE", value_delimiter = ',')]
    oauth2_discovery_endpoint_params: Vec<String>,
    /// The authorities that the provider's certificate must come from, instead of the system's
    #[arg(long, value_name = "FILE")]
    oauth2_https_cacertfile: Option<PathBuf>,
    /// How often its keys are fetched again, and so how long one that it has withdrawn still works
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = clap::value_parser!(u64).range(2..=86_400))]
    oauth2_jwks_refresh_seconds: u64,
    /// Keys by their ids, each a public key or a certificate in PEM, or a JWK
    #[arg(long, value_name = NAMED_FILES, value_delimiter = ',', value_parser = named_file)]
    oauth2_signing_keys: Vec<(String, PathBuf)>,
    /// The id of the key for a token that names none
    #[arg(long, value_name = "ID")]
    oauth2_default_key: Option<String>,
    /// The only algorithms that a token may be signed with [default: all that fit its key]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = algorithm)]
    oauth2_algorithms: Vec<Algorithm>,
    /// Whether its iss must be the issuer, if that is set
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    oauth2_verify_iss: bool,
}

fn read_key(file: &Path) -> anyhow::Result<Key> {
    let read = || Key::read(&std::fs::read(file)?);
    read().with_context(|| format!("cannot use {} as a signing key", file.display()))
}

impl ProviderSettings {
    pub fn is_set(&self) -> bool {
        self.key_source().is_some() || !self.oauth2_signing_keys.is_empty()
    }

    /// What a named provider starts from. It trusts no key or authority of this one.
    pub fn for_another(&self) -> Self {
        Self {
            oauth2_issuer: None,
            oauth2_jwks_uri: None,
            oauth2_discovery_endpoint_params: Vec::new(),
            oauth2_https_cacertfile: None,
            oauth2_signing_keys: Vec::new(),
            oauth2_default_key: None,
            oauth2_algorithms: Vec::new(),
            ..self.clone()
        }
    }

    fn key_source(&self) -> Option<KeySource> {
        let discovery = self.oauth2_issuer.as_ref().map(|issuer| {
            let (path, query) = (&self.oauth2_discovery_endpoint_path, self.oauth2_discovery_endpoint_params.join("&"));
            let mark = if query.is_empty() { "" } else { "?" };
            format!("{}/{}{mark}{query}", issuer.trim_end_matches('/'), path.trim_start_matches('/'))
        });
        self.oauth2_jwks_uri.clone().map(KeySource::Keys).or(discovery.map(KeySource::Discovery))
    }

    pub fn start(&self) -> anyhow::Result<Verifier> {
        let keys = self.oauth2_signing_keys.iter().map(|(id, file)| Ok((id.clone(), Arc::new(read_key(file)?))));
        let settings = Settings {
            keys: keys.collect::<anyhow::Result<_>>()?,
            default_key: self.oauth2_default_key.clone(),
            algorithms: self.oauth2_algorithms.clone(),
            issuer: self.oauth2_issuer.clone().filter(|_| self.oauth2_verify_iss),
        };
        let Some(source) = self.key_source() else {
            ensure!(!settings.keys.is_empty(), "OAuth 2 needs oauth2_issuer, oauth2_jwks_uri or oauth2_signing_keys");
            return Ok(Verifier::start(settings, None));
        };
        let name = if matches!(source, KeySource::Keys(_)) { "oauth2_jwks_uri" } else { "oauth2_issuer" };
        let tls = certificates::connector(self.oauth2_https_cacertfile.as_deref())?;
        let provider = Provider::new(source, tls).with_context(|| format!("bad value for '{name}'"))?;
        Ok(Verifier::start(settings, Some((provider, Duration::from_secs(self.oauth2_jwks_refresh_seconds)))))
    }
}
