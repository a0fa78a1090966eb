//! Checks OAuth 2 access tokens, which are signed JWTs, against keys from files or from the identity provider.

mod key_cache;
mod keys;
mod provider;
mod signatures;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use duemq_token::ResourceServer;
use duemq_token::{Claims, Token};
pub use jsonwebtoken::Algorithm;
use jsonwebtoken::Validation;
use jsonwebtoken::dangerous::insecure_decode_claims;
use jsonwebtoken::errors::ErrorKind;

use self::key_cache::KeyCache;
pub use self::keys::Key;
pub use self::provider::{KeySource, Provider};

/// How the tokens of one identity provider are verified.
pub struct Settings {
    /// By their ids. They come before the provider's.
    pub keys: BTreeMap<String, Arc<Key>>,
    /// The id of the key for a token that names none.
    pub default_key: Option<String>,
    /// If there are none, each key may be used with all that fit it.
    pub algorithms: Vec<Algorithm>,
    /// What `iss` must be, if anything.
    pub issuer: Option<String>,
}

/// Knows whether a token comes from one identity provider.
pub struct Verifier {
    settings: Settings,
    fetched: Option<KeyCache>,
}

/// The audiences that the broker answers to, each with the provider that may issue tokens for it.
pub struct Tokens(pub Vec<(ResourceServer, Arc<Verifier>)>);

/// Whether a secret has the form of a JWT: a JSON object in Base64, and two more parts.
pub(crate) fn is_token(secret: &[u8]) -> bool {
    let is_json = [b"ey", b"ew"].iter().any(|start| secret.starts_with(*start));
    is_json && secret.len() > 32 && secret.iter().filter(|byte| **byte == b'.').count() == 2
}

/// A sender's text for a reason, which goes to the log.
fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(100)])
}

impl Tokens {
    pub(crate) async fn check(&self, token: &[u8]) -> Result<Token, String> {
        let (resource_server, verifier) = self.choose(token)?;
        let claims = verifier.verify(token).await?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        resource_server.accept(&claims, now.as_millis() as u64)
    }

    /// The one that the token's audience names, or else the one that does not ask. Nothing is verified yet, so the
    /// audience only says whose signature the token must have.
    fn choose(&self, token: &[u8]) -> Result<&(ResourceServer, Arc<Verifier>), &'static str> {
        if let [only] = &self.0[..] {
            return Ok(only);
        }
        let claims: Claims = insecure_decode_claims(token).map_err(|_| "the token is malformed")?;
        let named: Vec<_> = self.0.iter().filter(|(server, _)| server.is_audience_of(&claims)).collect();
        let lax: Vec<_> = self.0.iter().filter(|(server, _)| !server.verify_aud).collect();
        match (&named[..], &lax[..]) {
            ([one], _) | ([], [one]) => Ok(one),
            ([], _) => Err("the token's audience includes none of the resource servers"),
            _ => Err("the token's audience includes more than one of the resource servers"),
        }
    }
}

impl Verifier {
    /// With a provider, this starts the task that fetches its keys, now and then after each such period.
    pub fn start(settings: Settings, provider: Option<(Provider, Duration)>) -> Self {
        signatures::install();
        Self { settings, fetched: provider.map(|(provider, period)| KeyCache::start(provider, period)) }
    }

    async fn verify(&self, token: &[u8]) -> Result<Claims, String> {
        let Settings { default_key, algorithms, .. } = &self.settings;
        let header = jsonwebtoken::decode_header(token);
        let header = header.map_err(|_| "the token is not a JWT that is signed with a known algorithm")?;
        if !algorithms.is_empty() && !algorithms.contains(&header.alg) {
            return Err(format!("the token's algorithm {:?} is not allowed", header.alg));
        }
        let key = self.key(header.kid.as_deref().or(default_key.as_deref()).unwrap_or_default()).await?;
        if !key.fits(header.alg) {
            return Err(format!("the token's algorithm {:?} does not fit its key", header.alg));
        }
        // The resource server reads the claims as RabbitMQ does.
        let mut signature_only = Validation::new(header.alg);
        signature_only.required_spec_claims.clear();
        (signature_only.validate_exp, signature_only.validate_aud) = (false, false);
        let decoded = jsonwebtoken::decode::<Claims>(token, &key.material, &signature_only);
        let decoded = decoded.map_err(|error| match error.kind() {
            ErrorKind::InvalidSignature => "the token's signature is wrong",
            _ => "the token is malformed",
        })?;
        self.check_issuer(decoded.claims.get("iss").and_then(|it| it.as_str()).unwrap_or_default())?;
        Ok(decoded.claims)
    }

    async fn key(&self, id: &str) -> Result<Arc<Key>, String> {
        let found = match (self.settings.keys.get(id), &self.fetched) {
            (None, Some(fetched)) => fetched.find(id).await?,
            (found, _) => found.cloned(),
        };
        found.ok_or_else(|| match id {
            "" => "the token names no key, and oauth2_default_key is not set".into(),
            _ => format!("the token's key {} is unknown", quoted(id)),
        })
    }

    /// A provider may call itself by another address than the one by which the broker reaches it.
    fn check_issuer(&self, claimed: &str) -> Result<(), String> {
        let Some(expected) = &self.settings.issuer else { return Ok(()) };
        let is_expected = claimed.trim_end_matches('/') == expected.trim_end_matches('/');
        if is_expected || self.fetched.as_ref().is_some_and(|fetched| fetched.is_from(claimed)) {
            return Ok(());
        }
        Err(format!("the token's issuer {} is not the one in oauth2_issuer", quoted(claimed)))
    }
}
