//! A broker's management API, and the way from there to its AMQP listener.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use duemq_ctl::Client;
use duemq_shovel::Uri;
use serde_json::Value;
use tokio::task::block_in_place;
use url::{Position, Url};

use crate::entry::{Listing, listing};

const REQUEST_TIME: Duration = Duration::from_secs(600);
/// With these flags, RabbitMQ asks a classic queue for its counts, and does not go by its statistics.
pub const PRESENT_COUNTS: &[&str] = &["disable_stats", "enable_queue_totals"];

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
        self.read(&[what], columns, &[])
    }

    /// The default queue type of the vhosts that name none.
    pub fn default_queue_type(&self) -> &Value {
        &self.overview["default_queue_type"]
    }

    pub fn queue(&self, vhost: &str, name: &str, flags: &[&str]) -> Result<Value> {
        self.read(&["queues", vhost, name], None, flags)
    }

    /// Each of the `flags` is set to true.
    pub fn queues(&self, columns: &str, flags: &[&str]) -> Result<Listing> {
        self.read(&["queues"], Some(&format!("vhost,name,{columns}")), flags).map(listing)
    }

    fn read(&self, path: &[&str], columns: Option<&str>, flags: &[&str]) -> Result<Value> {
        let request = self.client.get(path).query("columns", columns);
        let request = flags.iter().fold(request, |request, flag| request.query(flag, Some(true)));
        // The client has a runtime of its own.
        let answer = block_in_place(|| request.send());
        answer.with_context(|| format!("cannot read {self}/api/{} (it takes an administrator's login)", path.join("/")))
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
