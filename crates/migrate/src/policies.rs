//! Policies in a form that DueMQ takes, and in which they apply to what they applied to.
//!
//! Only one policy applies to a queue, so even one whose keys mean nothing to DueMQ matters: it keeps the next away.

use anyhow::Result;
use duemq_core::{Pattern, check_policy};
use duemq_management::json::to_table;
use serde_json::{Map, Value, json};

use crate::entry::{Listing, entries, object, place, text};

/// Every queue has room for one policy of each kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    Ordinary,
    Operator,
}

impl Slot {
    pub const BOTH: [Self; 2] = [Self::Ordinary, Self::Operator];

    /// The field in which a queue names its policy.
    pub fn field(self) -> &'static str {
        match self {
            Self::Ordinary => "policy",
            Self::Operator => "operator_policy",
        }
    }

    /// The policies of this kind in a broker's definitions.
    pub fn policies_in(self, definitions: &Value) -> Listing {
        match self {
            Self::Ordinary => entries(&definitions["policies"]).map(|it| (place(it), it.clone())).collect(),
            Self::Operator => entries(&definitions["parameters"])
                .filter(|it| it["component"] == self.field())
                .map(|it| (place(it), object(it["value"].clone()).into()))
                .collect(),
        }
    }
}

/// A definition may not be empty. This key has no effect, and suits every queue and both kinds of policy.
pub fn placeholder() -> (String, Value) {
    ("queue-version".into(), 2.into())
}

/// Takes out the keys that DueMQ does not have, and names them.
pub fn fit(policy: &mut Value, slot: Slot) -> Result<Vec<String>> {
    *policy = object(policy.take()).into();
    Pattern::try_from(text(policy, "pattern").to_owned())?;
    let check = |definition: &Value| {
        anyhow::Ok(check_policy(to_table("definition", definition)?.as_table(), slot == Slot::Operator)?)
    };
    let is_known = |(key, value): &(String, Value)| check(&json!({key: value})).is_ok();
    let (mut known, unknown): (Map<_, _>, Map<_, _>) =
        object(policy["definition"].take()).into_iter().partition(is_known);
    // RabbitMQ passes a mirroring policy over for quorum queues.
    if unknown.keys().any(|key| key.starts_with("ha-")) {
        match (slot, text(policy, "apply-to")) {
            // This key has that effect and no other, and leaves the policy to exchanges.
            (Slot::Ordinary, _) => _ = known.entry("queue-mode").or_insert("default".into()),
            (Slot::Operator, "" | "all" | "queues") => policy["apply-to"] = "classic_queues".into(),
            // Nothing falls under this.
            (Slot::Operator, "quorum_queues") => policy["apply-to"] = "streams".into(),
            (Slot::Operator, _) => {}
        }
    }
    if known.is_empty() {
        known.extend([placeholder()]);
    }
    policy["definition"] = known.into();
    check(&policy["definition"])?;
    Ok(unknown.iter().map(|(key, value)| format!("the setting {key:?} = {value}")).collect())
}
