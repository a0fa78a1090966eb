//! The limits of a vhost and of a user, which their own pages show.

use std::sync::Arc;

use duemq_core::LimitValues;
use duemq_management::limits::{self, Limit};
use duemq_management::users;
use serde_json::Value;

use crate::failure::Result;
use crate::routes::{Done, done};
use crate::view::form::{Field, Form};
use crate::view::{Inline, format};
use crate::visit::Visit;

/// Its label, and what it counts.
fn wording(limit: Limit) -> (&'static str, &'static str) {
    match limit {
        Limit::Connections => ("Most connections", "connection"),
        Limit::Channels => ("Most channels", "channel"),
        Limit::Queues => ("Most queues", "queue"),
        Limit::HeldMessages => ("Most scheduled messages", "scheduled message"),
    }
}

pub fn summary(known: &[Limit], values: Option<&LimitValues>) -> Inline {
    let set = known.iter().filter_map(|limit| Some(format::counted(limit.value_in(values?)?, wording(*limit).1)));
    let set: Vec<_> = set.map(Inline::from).collect();
    if set.is_empty() { Inline::muted("None") } else { Inline::lines(set) }
}

fn form(title: &str, visit: &Visit, known: &[Limit], values: &LimitValues) -> Form {
    let field = |limit: &Limit| {
        let value = limit.value_in(values).map(|most| most.to_string()).unwrap_or_default();
        Field::text(limit.name(), wording(*limit).0).initial(value).hint("Empty means no limit, and 0 allows none.")
    };
    let text = "· A limit refuses what is new. Lowering it closes and deletes nothing.";
    let form = Form::new(title, "Save limits", known.iter().map(field).collect::<Vec<_>>());
    form.lead(Inline::words([Inline::code(visit.name()), text.into()]))
}

/// All are read before any is set.
fn read(visit: &Visit, known: &[Limit]) -> Result<Vec<(&'static str, Option<Value>)>> {
    known.iter().map(|limit| Ok((limit.name(), visit.sent.number::<u64>(limit.name())?.map(Value::from)))).collect()
}

pub async fn ask_of_vhost(visit: Arc<Visit>) -> Result<Form> {
    let values = limits::of_vhosts(&visit.api, &visit.who, Some(visit.name())).await?.pop().map(|it| it.value);
    let form = form("Limits of a virtual host", &visit, Limit::OF_VHOST, &values.unwrap_or_default());
    Ok(form.back(visit.href("/vhosts", &[])))
}

pub async fn set_of_vhost(visit: Arc<Visit>) -> Result<Done> {
    for (name, value) in read(&visit, Limit::OF_VHOST)? {
        limits::change_of_vhost(&visit.api, &visit.who, visit.name(), name, value.as_ref()).await?;
    }
    done(visit.href("/vhosts", &[]), "The limits were saved.")
}

pub async fn ask_of_user(visit: Arc<Visit>) -> Result<Form> {
    let values = users::get(&visit.api, &visit.who, visit.name()).await?.limits;
    Ok(form("Limits of a user", &visit, Limit::OF_USER, &values).back(visit.about("/user", visit.name())))
}

pub async fn set_of_user(visit: Arc<Visit>) -> Result<Done> {
    for (name, value) in read(&visit, Limit::OF_USER)? {
        limits::change_of_user(&visit.api, &visit.who, visit.name(), name, value.as_ref()).await?;
    }
    done(visit.about("/user", visit.name()), "The limits were saved.")
}
