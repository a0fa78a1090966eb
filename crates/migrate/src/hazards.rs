//! Definitions that DueMQ would take, but that would harm what it already is.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Result, bail};
use duemq_auth::{PasswordHash, Passwords};
use duemq_core::Pattern;
use serde_json::Value;

use crate::entry::{Listing, describe_queue, entries, text};
use crate::export::Export;
use crate::management::Management;
use crate::policies::Slot;

/// The name and password of the administrator that every new RabbitMQ has.
const GUEST: &str = "guest";

pub struct Hazards {
    guest_has_default_password: bool,
    /// DueMQ's queues that hold messages.
    filled: Listing,
    /// DueMQ's policies, by slot.
    policies: [Listing; 2],
}

impl Hazards {
    pub async fn find(export: &Export, existing: &Value, to: &Management) -> Result<Self> {
        let guest = entries(&export.definitions["users"]).find(|user| user["name"] == GUEST).and_then(|user| {
            PasswordHash::imported(GUEST, text(user, "password_hash"), user["hashing_algorithm"].as_str()).ok()
        });
        let (passwords, peer) = (Arc::new(Passwords::new()?), Ipv4Addr::LOCALHOST.into());
        let guest_has_default_password = passwords.check(GUEST, guest.as_ref(), GUEST.as_bytes(), peer).await;
        let mut filled = to.queues("type,policy,operator_policy,messages,message_bytes,effective_settings", &[])?;
        filled.retain(|(_, name), queue| queue["messages"] != 0 && name != duemq_core::UNDELIVERABLE_QUEUE);
        Ok(Self { guest_has_default_password, filled, policies: Slot::BOTH.map(|slot| slot.policies_in(existing)) })
    }

    /// For an entry that is fit, and new to DueMQ. The error says why it must not be created.
    pub fn check(&self, section: &str, entry: &Value) -> Result<()> {
        match section {
            "users" if entry["name"] == GUEST && self.guest_has_default_password => {
                bail!("its password is the well-known default, and DueMQ is set up without it; give its clients a user")
            }
            "policies" => self.check_policy(text(entry, "vhost"), entry, Slot::Ordinary),
            "parameters" => self.check_policy(text(entry, "vhost"), &entry["value"], Slot::Operator),
            _ => Ok(()),
        }
    }

    /// A policy acts at once on the queues that DueMQ has.
    fn check_policy(&self, vhost: &str, policy: &Value, slot: Slot) -> Result<()> {
        let pattern = Pattern::try_from(text(policy, "pattern").to_owned())?;
        for (place, queue) in self.filled.iter().filter(|((own, name), _)| own == vhost && pattern.matches(name)) {
            let current = self.policies[slot as usize].get(&(vhost.into(), text(queue, slot.field()).into()));
            let is_outranked = current.is_some_and(|it| it["priority"].as_i64() > policy["priority"].as_i64());
            let apply_to = text(policy, "apply-to");
            let is_meant = matches!(apply_to, "" | "all" | "queues")
                || apply_to.strip_suffix("_queues") == Some(text(queue, "type"));
            if let Some(key) = harmful_key(&policy["definition"], queue).filter(|_| is_meant && !is_outranked) {
                let (value, queue) = (&policy["definition"][key], describe_queue(place));
                bail!("its {key:?} = {value} could drop what DueMQ holds in {queue}; run again when that is consumed");
            }
        }
        Ok(())
    }
}

fn harmful_key(definition: &Value, queue: &Value) -> Option<&'static str> {
    let settings = &queue["effective_settings"];
    let argument = Some(&settings["overflow"]).filter(|it| it["origin"] == "argument" && queue["type"] == "classic");
    let overflow = argument.map_or(&definition["overflow"], |it| &it["value"]);
    let drops_head = overflow.is_null() || overflow == "drop-head";
    let is_below = |key: &str, bound: &Value| {
        definition[key].as_u64().is_some_and(|value| value < bound.as_u64().unwrap_or(u64::MAX))
    };
    [
        ("max-length", drops_head, &queue["messages"]),
        ("max-length-bytes", drops_head, &queue["message_bytes"]),
        ("expires", true, &settings["expires"]["value"]),
    ]
    .into_iter()
    .find_map(|(key, acts, bound)| (acts && is_below(key, bound)).then_some(key))
}
