//! Checks, queue by queue, that the policies on DueMQ come to what they come to on RabbitMQ.
//!
//! The same policies need not: RabbitMQ chooses freely among equal priorities, and its versions differ in which keys
//! suit which queues. So both brokers are asked for the result.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::entry::{Listing, Place, describe_queue, object, text};
use crate::export::Export;
use crate::management::Management;
use crate::plan::Plan;
use crate::policies::{Slot, placeholder};
use crate::report::say;

const COLUMNS: &str = "policy,operator_policy,effective_policy_definition,effective_settings";
const DEFINITION: &str = "effective_policy_definition";
/// The keys whose difference could lose a moved message later.
const VITAL_KEYS: [&str; 5] =
    ["message-ttl", "expires", "delivery-limit", "dead-letter-exchange", "dead-letter-routing-key"];
/// The other keys that act on a queue. The move itself heeds the limits.
const OTHER_KEYS: [&str; 9] = [
    "max-length",
    "max-length-bytes",
    "overflow",
    "dead-letter-strategy",
    "consumer-timeout",
    "delayed-retry-type",
    "delayed-retry-min",
    "delayed-retry-max",
    "delayed-retry-backoff",
];
/// Keeps a pattern small.
const MOST_NAMES_IN_A_PIN: usize = 100;

/// A queue whose messages may move.
pub struct Queue {
    pub place: Place,
    /// How long it may go unused.
    pub lease: Option<Duration>,
}

/// Gives the queues whose messages may move. Those that dead-letter come first, since they may fill the others.
pub fn align(export: &mut Export, [from, to]: [&Management; 2], plan: &mut Plan, dry_run: bool) -> Result<Vec<Queue>> {
    let mut on_duemq = to.queues(COLUMNS, &[])?;
    let is_final = !dry_run || !plan.has_news();
    let originals = Slot::BOTH.map(|slot| slot.policies_in(&export.definitions));
    export.refresh_until(from, |export| {
        let mut pairs = plan.twins.keys().filter_map(|place| export.queues.get(place).zip(on_duemq.get(place)));
        !is_final || pairs.all(|(old, new)| agree(old, new, &originals))
    })?;
    if !dry_run && pin(export, &originals, to, plan, &on_duemq)? {
        on_duemq = to.queues(COLUMNS, &[])?;
    }
    let mut queues = Vec::new();
    for place in plan.twins.keys() {
        let [old, new] = [&export.queues, &on_duemq].map(|all| all.get(place).unwrap_or(&Value::Null));
        let setting = |key: &str| &new["effective_settings"][key]["value"];
        let dead_letter_exchange = setting("dead-letter-exchange").as_str();
        let mut leave = |why: String| plan.report.leave(&describe_queue(place), why);
        if let Some(key) = difference(old, new).filter(|_| is_final) {
            let [was, is] = [old, new].map(|queue| shown(&queue[DEFINITION][key]));
            let why = format!("its policies set {key:?} to {was} on RabbitMQ and to {is} on DueMQ");
            if VITAL_KEYS.contains(&key) {
                leave(format!("{why}; it gets no messages until they agree"));
                continue;
            }
            leave(why);
        }
        if let Some(name) = own_policy(new, &originals).filter(|_| is_final && old.get(DEFINITION).is_none()) {
            leave(format!(
                "RabbitMQ shows no policies and DueMQ's own {name:?} applies; it gets no messages until that goes"
            ));
            continue;
        }
        if let Some(name) =
            dead_letter_exchange.filter(|it| plan.lost_exchanges.contains(&(place.0.clone(), (*it).into())))
        {
            leave(format!("its dead-letter exchange {name:?} is not carried; it gets no messages until DueMQ has one"));
            continue;
        }
        let lease = setting("expires").as_u64().map(Duration::from_millis);
        queues.push((dead_letter_exchange.is_none(), Queue { place: place.clone(), lease }));
    }
    queues.sort_by_key(|(is_last, queue)| (queue.place.0.clone(), *is_last));
    Ok(queues.into_iter().map(|(_, queue)| queue).collect())
}

fn shown(value: &Value) -> String {
    if value.is_null() { "nothing".into() } else { value.to_string() }
}

/// A queue that does not show its policies yet agrees only if neither broker has one for it to fall under.
fn agree(old: &Value, new: &Value, originals: &[Listing; 2]) -> bool {
    match old.get(DEFINITION) {
        Some(_) => difference(old, new).is_none(),
        None => {
            let mut vhosts = originals.iter().flat_map(Listing::keys).map(|(vhost, _)| vhost);
            own_policy(new, originals).is_none() && !vhosts.any(|vhost| old["vhost"] == *vhost)
        }
    }
}

/// A policy that applies to a queue on DueMQ, and that RabbitMQ does not have.
fn own_policy<'v>(new: &'v Value, originals: &[Listing; 2]) -> Option<&'v str> {
    Slot::BOTH.into_iter().find_map(|slot| {
        let name = new[slot.field()].as_str()?;
        (!originals[slot as usize].contains_key(&(text(new, "vhost").into(), name.into()))).then_some(name)
    })
}

/// The first key that differs, a vital one if there is any. Nothing can be said of a queue that shows no policies.
fn difference(old: &Value, new: &Value) -> Option<&'static str> {
    let (old, new) = (old.get(DEFINITION)?, new.get(DEFINITION)?);
    VITAL_KEYS.into_iter().chain(OTHER_KEYS).find(|key| old[key] != new[key])
}

/// Gives the new queues that fell under the wrong one of RabbitMQ's policies a policy that names them, and outranks
/// all others. Says whether there were any.
fn pin(export: &Export, originals: &[Listing; 2], to: &Management, plan: &Plan, on_duemq: &Listing) -> Result<bool> {
    // The names of queues, by the policy that they had. Its name is empty if they had none.
    let mut strays = BTreeMap::<(Slot, Place), Vec<&str>>::new();
    for (place @ (vhost, name), _) in plan.twins.iter().filter(|(_, is_new)| **is_new) {
        let both = export.queues.get(place).zip(on_duemq.get(place));
        let Some((old, new)) = both.filter(|(old, new)| difference(old, new).is_some()) else { continue };
        for slot in Slot::BOTH {
            let [had, has] = [old, new].map(|queue| (vhost.clone(), text(queue, slot.field()).to_owned()));
            // A policy that was set on DueMQ alone is meant to apply.
            let is_original = |policy: &Place| policy.1.is_empty() || originals[slot as usize].contains_key(policy);
            if had != has && is_original(&had) && is_original(&has) {
                strays.entry((slot, had)).or_default().push(name);
            }
        }
    }
    if strays.is_empty() {
        return Ok(false);
    }
    let existing = to.get("definitions", None)?;
    let (mut policies, mut parameters) = (Vec::new(), Vec::new());
    for ((slot, had @ (vhost, _)), names) in &strays {
        let rivals = slot.policies_in(&existing).into_iter().filter(|((own, _), _)| own == vhost);
        let top = rivals.filter_map(|(_, policy)| policy["priority"].as_i64()).max().unwrap_or(0);
        for names in names.chunks(MOST_NAMES_IN_A_PIN) {
            let name = format!("migrated-{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(names));
            let mut pin = pin_for(names, originals[*slot as usize].get(had), top.saturating_add(1));
            if *slot == Slot::Operator {
                parameters.push(json!({"vhost": vhost, "component": slot.field(), "name": name, "value": pin}));
            } else {
                (pin["vhost"], pin["name"]) = (vhost.as_str().into(), name.into());
                policies.push(pin);
            }
        }
    }
    to.import(&json!({"policies": policies, "parameters": parameters}))?;
    say!(
        "\nPolicies named migrated-*, added so that queues keep their settings: {}",
        policies.len() + parameters.len()
    );
    Ok(true)
}

fn pin_for(names: &[&str], original: Option<&Value>, priority: i64) -> Value {
    let mut definition = object(original.map(|policy| policy["definition"].clone()).unwrap_or_default());
    definition.retain(|key, _| VITAL_KEYS.iter().chain(&OTHER_KEYS).any(|acting| acting == key));
    if definition.is_empty() {
        definition.extend([placeholder()]);
    }
    let names: Vec<_> = names.iter().map(|name| escaped(name)).collect();
    let pattern = format!("^(?:{})$", names.join("|"));
    json!({"pattern": pattern, "apply-to": "queues", "priority": priority, "definition": definition})
}

fn escaped(name: &str) -> String {
    name.chars().flat_map(|it| r"\.+*?()|[]{}^$".contains(it).then_some('\\').into_iter().chain([it])).collect()
}
