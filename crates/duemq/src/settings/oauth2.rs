//! The settings of OAuth 2. Each is named as RabbitMQ's is after `auth_oauth2.`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ArgAction;
use clap::builder::NonEmptyStringValueParser;
use duemq_auth::oauth2::{Algorithm, Key, KeySource, Provider, ResourceServer, Settings, Tokens};

use crate::certificates;

/// How the help shows a value whose second half is a path.
pub(super) const NAMED_FILES: &str = "ID=FILE";

fn algorithm(text: &str) -> Result<Algorithm, &'static str> {
    text.trim().parse().map_err(|_| "expected RS, PS or HS with 256, 384 or 512, or ES256, ES384 or EdDSA")
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (id, file) = text.split_once('=').ok_or("expected a key's id and its file, such as key-1=public.pem")?;
    Ok((id.trim().into(), file.trim().into()))
}

fn alias(text: &str) -> Result<(String, Vec<String>), &'static str> {
    let expected = "expected an alias and its scopes, such as 'reader=rabbitmq.read:*/* rabbitmq.tag:management'";
    let (alias, scopes) = text.rsplit_once('=').ok_or(expected)?;
    Ok((alias.trim().into(), scopes.split_whitespace().map(String::from).collect()))
}

#[derive(clap::Args)]
#[command(next_help_heading = "OAuth 2")]
pub struct OAuth2Settings {
    /// The audience of the tokens that are meant for this broker. It turns OAuth 2 on
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    oauth2_resource_server_id: Option<String>,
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
    /// Whether a token's aud must include the resource server's id
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    oauth2_verify_aud: bool,
    /// Whether its iss must be the issuer, if that is set
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    oauth2_verify_iss: bool,
    /// Whether it must have an exp
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    oauth2_require_exp: bool,
    /// What this broker's scopes begin with; '' is nothing [default: the resource server's id and a dot]
    #[arg(long, value_name = "TEXT")]
    oauth2_scope_prefix: Option<String>,
    /// Claims that hold more scopes, such as realm_access.roles, with spaces between them
    #[arg(long, value_name = "CLAIMS")]
    oauth2_additional_scopes_key: Option<String>,
    /// Scopes that stand for others, which have spaces between them
    #[arg(long, value_name = "ALIAS=SCOPES", value_delimiter = ',', value_parser = alias)]
    oauth2_scope_aliases: Vec<(String, Vec<String>)>,
    /// The claims to take the user's name from, ahead of sub and client_id
    #[arg(long, value_name = "CLAIMS", value_delimiter = ',')]
    oauth2_preferred_username_claims: Vec<String>,
    /// The type of the rich authorization requests that are meant for this broker
    #[arg(long, value_name = "TYPE")]
    oauth2_resource_server_type: Option<String>,
}

fn read_key(file: &Path) -> anyhow::Result<Key> {
    let read = || Key::read(&std::fs::read(file)?);
    read().with_context(|| format!("cannot use {} as a signing key", file.display()))
}

impl OAuth2Settings {
    pub(super) fn is_set(&self) -> bool {
        self.oauth2_resource_server_id.is_some() || self.key_source().is_some() || !self.oauth2_signing_keys.is_empty()
    }

    fn key_source(&self) -> Option<KeySource> {
        let discovery = self.oauth2_issuer.as_ref().map(|issuer| {
            let (path, query) = (&self.oauth2_discovery_endpoint_path, self.oauth2_discovery_endpoint_params.join("&"));
            let mark = if query.is_empty() { "" } else { "?" };
            format!("{}/{}{mark}{query}", issuer.trim_end_matches('/'), path.trim_start_matches('/'))
        });
        self.oauth2_jwks_uri.clone().map(KeySource::Keys).or(discovery.map(KeySource::Discovery))
    }

    fn resource_server(&self) -> anyhow::Result<ResourceServer> {
        let id = self.oauth2_resource_server_id.as_ref();
        let usual = ResourceServer::new(id.context("OAuth 2 needs oauth2_resource_server_id, such as rabbitmq")?);
        let prefix = self.oauth2_scope_prefix.as_deref().map(|prefix| if prefix == "''" { "" } else { prefix });
        let more_scopes = self.oauth2_additional_scopes_key.iter().flat_map(|keys| keys.split_whitespace());
        Ok(ResourceServer {
            id: usual.id,
            kind: self.oauth2_resource_server_type.clone(),
            scope_prefix: prefix.map_or(usual.scope_prefix, String::from),
            additional_scopes_keys: more_scopes.map(String::from).collect(),
            scope_aliases: self.oauth2_scope_aliases.iter().cloned().collect(),
            preferred_username_claims: self
                .oauth2_preferred_username_claims
                .iter()
                .map(|it| it.trim().into())
                .collect(),
            verify_aud: self.oauth2_verify_aud,
            require_exp: self.oauth2_require_exp,
        })
    }

    pub(super) fn start(&self) -> anyhow::Result<Tokens> {
        let keys = self.oauth2_signing_keys.iter().map(|(id, file)| Ok((id.clone(), Arc::new(read_key(file)?))));
        let settings = Settings {
            resource_server: self.resource_server()?,
            keys: keys.collect::<anyhow::Result<_>>()?,
            default_key: self.oauth2_default_key.clone(),
            algorithms: self.oauth2_algorithms.clone(),
            issuer: self.oauth2_issuer.clone().filter(|_| self.oauth2_verify_iss),
        };
        let Some(source) = self.key_source() else {
            ensure!(!settings.keys.is_empty(), "OAuth 2 needs oauth2_issuer, oauth2_jwks_uri or oauth2_signing_keys");
            return Ok(Tokens::start(settings, None));
        };
        let name = if matches!(source, KeySource::Keys(_)) { "oauth2_jwks_uri" } else { "oauth2_issuer" };
        let tls = certificates::connector(self.oauth2_https_cacertfile.as_deref())?;
        let provider = Provider::new(source, tls).with_context(|| format!("bad value for '{name}'"))?;
        Ok(Tokens::start(settings, Some((provider, Duration::from_secs(self.oauth2_jwks_refresh_seconds)))))
    }
}
