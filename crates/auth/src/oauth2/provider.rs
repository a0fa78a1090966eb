//! Fetches an identity provider's keys, within bounds on time and size.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::header::{ACCEPT, HOST, USER_AGENT};
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::keys::Key;

/// For discovery and the keys together.
pub(super) const FETCH_TIME: Duration = Duration::from_secs(5);
const MOST_BYTES: usize = 1 << 20;
const MOST_KEYS: usize = 256;

pub enum KeySource {
    /// The address of a JWKS.
    Keys(String),
    /// The address of an OpenID Connect discovery document, which names one.
    Discovery(String),
}

#[derive(Default)]
pub(super) struct KeySet {
    /// By their ids. One without an id has the empty one.
    pub keys: BTreeMap<String, Arc<Key>>,
    /// From the discovery document.
    pub issuer: Option<String>,
}

pub struct Provider {
    address: Uri,
    is_discovery: bool,
    tls: TlsConnector,
}

fn host(address: &Uri) -> &str {
    address.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// Whoever could change the keys on their way could log in as anybody.
fn safe_address(text: &str, may_be_plain: bool) -> anyhow::Result<Uri> {
    let address: Uri = text.parse().ok().context("it is not an address such as https://example.com/keys")?;
    ensure!(address.authority().is_none_or(|it| !it.as_str().contains('@')), "it must not have a user name");
    let is_local = host(&address) == "localhost" || host(&address).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let is_safe = match address.scheme_str() {
        Some("http") => may_be_plain && is_local,
        scheme => scheme == Some("https"),
    };
    ensure!(is_safe, "{address} must begin with https://; plain HTTP is only for a provider on loopback");
    Ok(address)
}

impl Provider {
    pub fn new(source: KeySource, tls: TlsConnector) -> anyhow::Result<Self> {
        let (KeySource::Keys(address) | KeySource::Discovery(address)) = &source;
        Ok(Self { address: safe_address(address, true)?, is_discovery: matches!(source, KeySource::Discovery(_)), tls })
    }

    pub(super) async fn fetch(&self) -> anyhow::Result<KeySet> {
        let fetched = tokio::time::timeout(FETCH_TIME, self.fetch_slowly()).await;
        fetched.map_err(|_| anyhow!("{} took more than {FETCH_TIME:?}", self.address))?
    }

    async fn fetch_slowly(&self) -> anyhow::Result<KeySet> {
        let (mut set, mut document) = (KeySet::default(), self.get(&self.address).await?);
        if self.is_discovery {
            set.issuer = document["issuer"].as_str().map(String::from);
            let named = document["jwks_uri"].as_str().context("its discovery document has no jwks_uri")?;
            let address = safe_address(named, self.address.scheme_str() == Some("http")).context("in its jwks_uri")?;
            document = self.get(&address).await?;
        }
        let keys = document["keys"].as_array().context("its answer is not a JWKS: it has no list of keys")?;
        ensure!(keys.len() <= MOST_KEYS, "it has {} keys, and the limit is {MOST_KEYS}", keys.len());
        let mut problem = anyhow!("its list of keys is empty");
        for jwk in keys {
            let id = jwk["kid"].as_str().unwrap_or_default();
            match Key::from_jwk(jwk.clone()) {
                Ok(key) => _ = set.keys.insert(id.into(), Arc::new(key)),
                Err(error) => problem = error.context(format!("its key {} cannot be used", super::quoted(id))),
            }
        }
        if set.keys.is_empty() { Err(problem) } else { Ok(set) }
    }

    async fn get(&self, address: &Uri) -> anyhow::Result<Value> {
        let is_tls = address.scheme_str() == Some("https");
        let get = async {
            let port = address.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
            let socket = TcpStream::connect((host(address), port)).await?;
            socket.set_nodelay(true)?;
            if !is_tls {
                return ask(socket, address).await;
            }
            let stream = self.tls.connect(host(address).to_owned().try_into()?, socket).await;
            ask(stream.context("TLS failed (oauth2_https_cacertfile says whom to trust)")?, address).await
        };
        get.await.with_context(|| address.to_string())
    }
}

async fn ask(stream: impl AsyncRead + AsyncWrite + Unpin, address: &Uri) -> anyhow::Result<Value> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request = Request::get(address.path_and_query().map_or("/", |it| it.as_str()))
        .header(HOST, address.authority().map_or("", |it| it.as_str()))
        .header(ACCEPT, "application/json, application/jwk-set+json")
        .header(USER_AGENT, concat!("DueMQ/", env!("CARGO_PKG_VERSION")))
        .body(Empty::<Bytes>::new())?;
    let answer = async {
        let response = sender.send_request(request).await?;
        ensure!(response.status() == StatusCode::OK, "it answered {}", response.status());
        let body = Limited::new(response.into_body(), MOST_BYTES).collect().await;
        let body = body.map_err(|_| anyhow!("its answer is cut short, or has more than {MOST_BYTES} bytes"))?;
        serde_json::from_slice(&body.to_bytes()).context("its answer is not JSON")
    };
    // The answer shows how the connection ended.
    let carry = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        answer = answer => answer,
        never = carry => never,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_over_tls_or_from_loopback() {
        for address in ["https://example.com/keys", "http://localhost:8080/keys", "http://[::1]/", "http://127.0.0.1"] {
            assert!(safe_address(address, true).is_ok(), "{address}");
        }
        for address in ["http://example.com", "http://localhost.example.com", "https://a:b@example.com", "/keys", ""] {
            assert!(safe_address(address, true).is_err(), "{address}");
        }
        assert!(safe_address("http://localhost/keys", false).is_err());
    }
}
