//! A broker's management API, and the way from there to its AMQP listener.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use duemq_ctl::Client;
use duemq_shovel::Uri;
use serde_json::Value;
use url::{Position, Url};

const REQUEST_TIME: Duration = Duration::from_secs(600);

pub struct Management {
    client: Client,
    /// It has the password, so it is never shown whole.
    url: Url,
    overview: Value,
}

impl Management {
    pub fn connect(address: &str) -> Result<Self> {
        let client = Client::remote(address, Some(REQUEST_TIME))?;
        let mut management = Self { client, url: Url::parse(address)?, overview: Value::Null };
        management.overview = management.get("overview", None)?;
        Ok(management)
    }

    pub fn is_duemq(&self) -> bool {
        self.overview.get("duemq_version").is_some()
    }

    /// The URI that was given, or else one for the listener that is as secure as the API.
    pub fn amqp(&self, given: Option<&str>) -> Result<Uri> {
        let uri = Uri::parse(&given.map_or_else(|| self.own_amqp(), |text| Ok(text.to_owned()))?)?;
        ensure!(!uri.is_local(), "the URI needs a host");
        Ok(uri)
    }

    fn own_amqp(&self) -> Result<String> {
        let (scheme, protocol) = if self.url.scheme() == "https" { ("amqps", "amqp/ssl") } else { ("amqp", "amqp") };
        let mut listeners = self.overview["listeners"].as_array().into_iter().flatten();
        let port = listeners.find(|it| it["protocol"] == protocol).and_then(|it| it["port"].as_u64());
        let port = port.with_context(|| format!("{self} reports no {protocol} listener, so this flag is needed"))?;
        Ok(format!("{scheme}://{}:{port}", &self.url[Position::BeforeUsername..Position::AfterHost]))
    }

    pub fn get(&self, what: &str, columns: Option<&str>) -> Result<Value> {
        let answer = self.client.get(&[what]).query("columns", columns).send();
        answer.with_context(|| format!("cannot read {self}/api/{what} (it takes an administrator's login)"))
    }

    pub fn import(&self, definitions: &Value) -> Result<()> {
        let answer = self.client.post(&["definitions"]).body(definitions.to_string()).send();
        answer.map(drop).with_context(|| format!("{self} did not take the definitions"))
    }
}

impl fmt::Display for Management {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url.origin().ascii_serialization())
    }
}
