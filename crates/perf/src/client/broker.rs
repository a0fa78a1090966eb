//! The brokers named on the command line. No error from here repeats a URL, since it may hold a password.

use std::fmt;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

use super::socket::Tls;
use crate::usage::Usage;

/// Text that is never shown.
#[derive(Clone)]
pub struct Secret(String);

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

pub struct Broker {
    pub name: String,
    /// Host and port.
    pub address: String,
    pub tls: Option<Tls>,
    /// Whether publishers and consumers speak AMQP 1.0. All else is done in 0-9-1, on the same port.
    pub uses_links: bool,
    pub vhost: Vec<u8>,
    /// The response of the PLAIN mechanism.
    pub login: Vec<u8>,
    pub pid: Option<i32>,
}

impl Broker {
    /// Reads the values of `--broker` and `--pid`.
    pub fn list(specs: &[Secret], pids: &[String]) -> Result<Vec<Self>> {
        let mut brokers: Vec<Self> = Vec::new();
        for (number, spec) in (1..).zip(specs) {
            let broker = Self::parse(&spec.0).with_context(|| {
                format!("--broker number {number} is not of the form [NAME=]amqp://[USER:PASSWORD@]HOST[:PORT][/VHOST]")
            })?;
            ensure!(
                brokers.iter().all(|other| other.name != broker.name),
                "two brokers are called {}; give each its own name with --broker NAME=URL",
                broker.name
            );
            brokers.push(broker);
        }
        for spec in pids {
            assign_pid(&mut brokers, spec)?;
        }
        Ok(brokers)
    }

    pub fn parse(spec: &str) -> Result<Self> {
        let named = spec.split_once('=').filter(|(name, _)| !name.contains([':', '@']));
        let url = Url::parse(named.map_or(spec, |(_, url)| url))?;
        let (scheme, uses_links) = url.scheme().strip_suffix("10").map_or((url.scheme(), false), |rest| (rest, true));
        ensure!(
            matches!(scheme, "amqp" | "amqps"),
            "it does not start with amqp://, amqps://, amqp10:// or amqps10://"
        );
        ensure!(
            url.query().is_none() && url.fragment().is_none() && !url.path().contains('@'),
            "the characters / ? # @ in a password or vhost must be percent-encoded"
        );
        let host = url.host_str().context("it has no host")?;
        let tls = (scheme == "amqps").then(|| Tls::new(host)).transpose()?;
        let address = format!("{host}:{}", url.port().unwrap_or(if tls.is_some() { 5671 } else { 5672 }));
        let name = named.map_or(address.as_str(), |(name, _)| name.trim()).to_owned();
        ensure!(!name.is_empty(), "the name before = is empty");

        let decode = |text: &str, default: &str| -> Vec<u8> {
            percent_decode_str(if text.is_empty() { default } else { text }).collect()
        };
        let user = decode(url.username(), "guest");
        let password = decode(url.password().unwrap_or_default(), "guest");
        let vhost = decode(url.path().strip_prefix('/').unwrap_or_default(), "/");
        ensure!(vhost.len() <= 255, "the vhost is longer than 255 bytes");
        Ok(Self { name, address, tls, uses_links, vhost, login: [Vec::new(), user, password].join(&0), pid: None })
    }
}

fn assign_pid(brokers: &mut [Broker], spec: &str) -> Result<()> {
    let (broker, pid) = match (spec.rsplit_once('='), brokers) {
        (Some((name, pid)), brokers) => (brokers.iter_mut().find(|broker| broker.name == name), pid),
        (None, [only]) => (Some(only), spec),
        (None, _) => (None, spec),
    };
    let pid = pid.trim().parse().context("--pid takes a process id, as PID or NAME=PID")?;
    let broker =
        broker.with_context(|| format!("process {pid} has no broker; use --pid NAME=PID with a --broker NAME"))?;
    Usage::of(pid).with_context(|| format!("cannot watch process {pid}, the --pid of {}", broker.name))?;
    broker.pid = Some(pid);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_url_means_guest_on_the_default_vhost() {
        let broker = Broker::parse("amqp://[::1]/").unwrap();
        assert_eq!((broker.name.as_str(), broker.address.as_str()), ("[::1]:5672", "[::1]:5672"));
        assert_eq!((broker.vhost.as_slice(), broker.login.as_slice()), (&b"/"[..], &b"\0guest\0guest"[..]));
    }

    #[test]
    fn a_url_is_percent_decoded_and_its_password_may_hold_an_equals_sign() {
        for (spec, name) in [("new=amqp://ann:a=%2Fb@mq:1/%2Fshop", "new"), ("amqp://ann:a=%2Fb@mq:1/%2Fshop", "mq:1")]
        {
            let broker = Broker::parse(spec).unwrap();
            assert_eq!(broker.name, name);
            assert_eq!((broker.vhost.as_slice(), broker.login.as_slice()), (&b"/shop"[..], &b"\0ann\0a=/b"[..]));
        }
    }

    #[test]
    fn an_unusable_url_is_refused_without_its_password() {
        for spec in ["amqp://a:4242/x@h", "amqp://a:4242#@h", "https://a:4242@h", "a:4242@h", "amqp://a:4242@h:port"] {
            let error = Broker::list(&[spec.to_owned().into()], &[]).err().expect(spec);
            assert!(!format!("{error:?}").contains("4242"), "{error:?}");
        }
    }
}
