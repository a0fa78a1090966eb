//! Which broker is meant, and how to connect to it.

use std::env::{var, var_os};
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Uri;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use crate::{DataDirOf, Exit, Options, socket};

/// Where the Debian package keeps it.
const PACKAGE_CONFIG: &str = "/etc/duemq/duemq.toml";

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub enum Endpoint {
    /// The first of these data folders in which a broker runs.
    Local(Vec<PathBuf>),
    Remote(Remote),
}

pub struct Remote {
    /// Host and port.
    pub authority: String,
    /// What comes before `/api`, behind a proxy.
    pub prefix: String,
    pub authorization: String,
    host: String,
    port: u16,
    tls: Option<TlsConnector>,
}

impl Endpoint {
    /// Any flag wins over any environment variable.
    pub fn choose(options: &Options, data_dir_of: DataDirOf, volume: PathBuf) -> anyhow::Result<Self> {
        let path = |name| var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let flags = (options.url.clone(), options.data_dir.clone(), options.config.clone());
        let url = var("DUEMQ_URL").ok().filter(|url| !url.is_empty());
        for source in [flags, (url, path("DUEMQ_DATA_DIR"), path("DUEMQ_CONFIG"))] {
            return match source {
                (Some(url), ..) => Ok(Self::Remote(Remote::parse(url.trim())?)),
                (_, Some(data_dir), _) => Ok(Self::Local(vec![data_dir])),
                (.., Some(config)) => Ok(Self::Local(vec![data_dir_of(&config)?])),
                _ => continue,
            };
        }
        let packaged = data_dir_of(Path::new(PACKAGE_CONFIG)).ok().filter(|folder| folder.is_absolute());
        let usual = [Some(socket::DEFAULT_DATA_DIR.into()), socket::follow_signpost(), packaged, Some(volume)];
        let mut usual: Vec<_> = usual.into_iter().flatten().collect();
        usual.dedup();
        Ok(Self::Local(usual))
    }

    pub async fn connect(&self) -> anyhow::Result<Box<dyn Stream>> {
        match self {
            Self::Local(folders) => connect_locally(folders),
            Self::Remote(remote) => remote.connect().await.map_err(|error| {
                let is_untrusted = error.to_string().contains("UnknownIssuer");
                let advice = if is_untrusted { "; name your CA's certificate in SSL_CERT_FILE" } else { "" };
                Exit::Unavailable.because(format!("cannot connect to {}: {error}{advice}", remote.authority))
            }),
        }
    }
}

fn connect_locally(folders: &[PathBuf]) -> anyhow::Result<Box<dyn Stream>> {
    for folder in folders {
        match socket::with_address(folder, |address| UnixStream::connect(address)) {
            Ok(stream) => {
                stream.set_nonblocking(true)?;
                return Ok(Box::new(tokio::net::UnixStream::from_std(stream)?));
            }
            // A broker that was killed leaves a socket that refuses.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {}
            Err(error) => {
                let path = folder.join(socket::NAME);
                let (exit, advice) = match error.kind() {
                    ErrorKind::PermissionDenied => {
                        (Exit::NoPermission, "; run this as the broker's user, or use --url")
                    }
                    _ => (Exit::Unavailable, ""),
                };
                return Err(exit.because(format!("cannot open {}: {error}{advice}", path.display())));
            }
        }
    }
    let tried: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
    Err(Exit::Unavailable.because(format!(
        "no broker is running in {}. Start one, or say where it is with --data-dir, --config or --url",
        tried.join(" or ")
    )))
}

impl Remote {
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        // The URL has a password in it, so it is never shown.
        let malformed = || {
            Exit::Usage.because(
                "the URL must look like http://user:password@host:port or https://..., \
                 with special characters in the password percent-encoded",
            )
        };
        let uri: Uri = url.parse().map_err(|_| malformed())?;
        let (login, authority) = uri.authority().and_then(|it| it.as_str().rsplit_once('@')).ok_or_else(malformed)?;
        let (tls, usual_port) = match uri.scheme_str() {
            Some("http") => (None, 80),
            Some("https") => (Some(connector()?), 443),
            _ => return Err(malformed()),
        };
        let host = uri.host().unwrap_or_default();
        Ok(Self {
            authority: authority.into(),
            prefix: uri.path().trim_end_matches('/').trim_end_matches("/api").into(),
            authorization: format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(login).collect::<Vec<_>>())),
            host: host.trim_matches(['[', ']']).into(),
            port: uri.port_u16().or((authority == host).then_some(usual_port)).ok_or_else(malformed)?,
            tls,
        })
    }

    async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
        stream.set_nodelay(true)?;
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.connect(self.host.clone().try_into().map_err(io::Error::other)?, stream).await?),
            None => Box::new(stream),
        })
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone")]
fn connector() -> anyhow::Result<TlsConnector> {
    let (found, mut roots) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
    roots.add_parsable_certificates(found.certs);
    if let Some(error) = found.errors.into_iter().next().filter(|_| roots.is_empty()) {
        return Err(error).context("cannot read the trusted certificates");
    }
    let config = ClientConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_address_prefix_and_decoded_login() {
        let remote = Remote::parse("http://ann:p%40ss@[::1]:15672/mq/api/").unwrap();
        assert_eq!((&*remote.host, remote.port, &*remote.prefix), ("::1", 15672, "/mq"));
        assert_eq!(remote.authorization, format!("Basic {}", BASE64_STANDARD.encode("ann:p@ss")));
    }

    #[test]
    fn a_malformed_url_is_refused_without_showing_it() {
        for url in ["amqp://ann:secret@host", "http://ann:secret/@host", "http://ann:secret@host:99999", "secret"] {
            assert!(!Remote::parse(url).err().unwrap().to_string().contains("secret"));
        }
    }
}
