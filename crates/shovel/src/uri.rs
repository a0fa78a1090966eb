//! AMQP URIs. Nothing here prints a password, not even in an error.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str};
use url::{Host, Url};

use crate::tls::TlsOptions;

/// What stands for a password wherever a URI is shown.
pub(crate) const HIDDEN: &str = "****";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone)]
pub struct Uri {
    /// `None` is the broker that runs the shovel.
    pub(crate) host: Option<String>,
    pub(crate) port: u16,
    pub(crate) tls: Option<TlsOptions>,
    pub(crate) user: String,
    pub(crate) password: Vec<u8>,
    /// The response for the mechanism EXTERNAL, which is empty if a client certificate is the login.
    pub(crate) external: Option<String>,
    pub(crate) vhost: String,
    pub(crate) heartbeat_seconds: u16,
    /// For connecting, and for each answer while things are set up.
    pub(crate) timeout: Duration,
    shown: Url,
}

impl Uri {
    pub fn parse(text: &str) -> Result<Self> {
        let url = Url::parse(&without_local_login(text.trim())).map_err(|error| match error {
            url::ParseError::EmptyHost => anyhow::anyhow!("a URI without a host means this broker, and has no port"),
            _ => {
                anyhow::anyhow!("expected amqp://USER:PASSWORD@HOST:PORT/VHOST, with / ? # @ percent-encoded ({error})")
            }
        })?;
        ensure!(
            matches!(url.scheme(), "amqp" | "amqps") && url.has_authority(),
            "it must start with amqp:// or amqps://"
        );
        let beyond_login = [url.path(), url.query().unwrap_or_default()];
        ensure!(
            url.fragment().is_none() && !beyond_login.iter().any(|part| part.contains('@')),
            "the characters / ? # @ in a password or vhost must be percent-encoded"
        );
        let text_of = |part: &str, default: &str| -> Result<String> {
            Ok(percent_decode_str(if part.is_empty() { default } else { part }).decode_utf8()?.into_owned())
        };
        let is_tls = url.scheme() == "amqps";
        let mut uri = Self {
            host: url.host().map(|host| if let Host::Ipv6(ip) = host { ip.to_string() } else { host.to_string() }),
            port: url.port().unwrap_or(if is_tls { 5671 } else { 5672 }),
            tls: is_tls.then(TlsOptions::default),
            user: text_of(url.username(), "guest")?,
            password: percent_decode_str(url.password().unwrap_or("guest")).collect(),
            external: None,
            vhost: text_of(url.path().strip_prefix('/').unwrap_or_default(), "/")?,
            heartbeat_seconds: 10,
            timeout: Duration::from_secs(30),
            shown: hidden(url.clone()),
        };
        ensure!(url.password() != Some(HIDDEN), "{HIDDEN} is how a password is shown; give the real one");
        ensure!(uri.vhost.len() <= 255, "the vhost is longer than 255 bytes");
        url.query_pairs().try_for_each(|(name, value)| uri.set_option(&name, &value))?;
        uri.tls.as_ref().map_or(Ok(()), TlsOptions::check)?;
        Ok(uri)
    }

    fn set_option(&mut self, name: &str, value: &str) -> Result<()> {
        let number = || value.parse::<u32>().with_context(|| format!("{name} must be a whole number"));
        match (name, &mut self.tls) {
            ("heartbeat", _) => self.heartbeat_seconds = number()?.try_into().unwrap_or(u16::MAX),
            ("connection_timeout", _) => self.timeout = Duration::from_millis(number()?.into()),
            ("auth_mechanism", _) => self.external = value.eq_ignore_ascii_case("external").then(String::new),
            // A shovel has one channel, and takes the broker's frame size.
            ("channel_max" | "frame_max", _) => {}
            // Certificates are always verified, and in the same way.
            ("fail_if_no_peer_cert" | "verify" | "depth", _) => {}
            ("versions", Some(tls)) => tls.allow_only(value)?,
            ("cacertfile", Some(tls)) => tls.authorities = Some(value.into()),
            ("certfile", Some(tls)) => tls.certificate = Some(value.into()),
            ("keyfile", Some(tls)) => tls.key = Some(value.into()),
            ("server_name_indication", Some(tls)) => tls.server_name = (value != "disable").then(|| value.into()),
            _ => bail!(
                "unknown option {name:?}; there are heartbeat, connection_timeout and auth_mechanism, and for amqps:// \
                 cacertfile, certfile, keyfile, versions and server_name_indication"
            ),
        }
        Ok(())
    }

    /// Whether it means the broker that runs the shovel.
    pub fn is_local(&self) -> bool {
        self.host.is_none()
    }

    /// Whether it has no vhost of its own, and so means `/`.
    pub(crate) fn implies_vhost(&self) -> bool {
        matches!(self.shown.path(), "" | "/")
    }

    /// The URI of a vhost on the broker that runs the shovel.
    pub fn local(vhost: &str) -> String {
        format!("amqp:///{}", percent_encoding::utf8_percent_encode(vhost, ESCAPED))
    }

    /// What may be shown of a text that is meant to be a URI.
    pub fn without_password(text: &str) -> String {
        Self::parse(text).map_or(HIDDEN.into(), |uri| uri.to_string())
    }

    /// The same broker and login, in another vhost.
    pub fn in_vhost(&self, vhost: &str) -> Self {
        let mut uri = Self { vhost: vhost.into(), ..self.clone() };
        if let Ok(mut path) = uri.shown.path_segments_mut() {
            path.clear().push(vhost);
        }
        uri
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.fmt(f)
    }
}

/// A URI without a host acts with its creator's permissions, so a login in it means nothing.
fn without_local_login(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text.into() };
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if authority.ends_with('@') { format!("{scheme}://{tail}") } else { text.into() }
}

fn hidden(mut url: Url) -> Url {
    if url.password().is_some() {
        url.set_password(Some(HIDDEN)).expect("a URL with a password can have another");
    }
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_without_a_host_means_this_broker() {
        for (text, vhost) in [("amqp://", "/"), ("amqp:///%2f", "/"), (" amqp:///shop\r\n", "shop")] {
            let uri = Uri::parse(text).unwrap();
            assert_eq!((uri.is_local(), uri.vhost.as_str()), (true, vhost));
        }
    }

    #[test]
    fn the_login_of_a_local_uri_is_dropped() {
        for (text, shown) in
            [("amqp://a:4242@/v", "amqp:///v"), ("amqp://a@/v", "amqp:///v"), ("amqp://a:4242@", "amqp://")]
        {
            let uri = Uri::parse(text).unwrap();
            assert_eq!((uri.is_local(), uri.to_string().as_str()), (true, shown));
        }
    }

    #[test]
    fn rabbitmqs_tls_options_are_accepted() {
        let text = "amqps://h?versions=tlsv1.1,tlsv1.3&depth=2&verify=verify_none&fail_if_no_peer_cert=true";
        assert_eq!(Uri::parse(text).unwrap().tls.unwrap().versions.unwrap().len(), 1);
    }

    #[test]
    fn a_uri_is_decoded_and_shown_without_its_password() {
        let uri = Uri::parse("amqps://ann:4242%2F@[::1]/a%2Fb?heartbeat=3").unwrap();
        assert_eq!((uri.host.as_deref(), uri.port, uri.heartbeat_seconds), (Some("::1"), 5671, 3));
        assert_eq!((uri.password.as_slice(), uri.vhost.as_str()), (&b"4242/"[..], "a/b"));
        assert_eq!(uri.in_vhost("/").to_string(), "amqps://ann:****@[::1]/%2F?heartbeat=3");
    }

    #[test]
    fn an_unusable_uri_is_refused_without_its_password() {
        let texts = [
            "amqp://a:4242/x@h",
            "amqp://a:4242#@h",
            "amqp://a:1?4242@h",
            "a:4242@h",
            "amqp:a:4242",
            "amqp://a:4242@h:port",
            "amqp://a:1@/4242@h",
            "amqps://h?password=4242",
            "amqps://a:4242@h?versions=tlsv1.1",
            "amqps://a:4242@h?certfile=alone.pem",
            "amqp://a:4242@h?cacertfile=ca.pem",
        ];
        for text in texts {
            let error = Uri::parse(text).err().expect(text);
            assert!(!format!("{error:#}").contains("4242"), "{error:#}");
        }
    }
}
