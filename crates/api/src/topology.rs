//! The endpoints of exchanges, queues and bindings.

use axum::extract::Query;
use duemq_management::bindings::{self, BindingEnds, BindingFilter, DestinationType, NewBinding};
use duemq_management::exchanges::{self, NewExchange};
use duemq_management::queues::{self, DeleteOnly, NewQueue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::answer::Located;
use crate::{Body, Call, Json, PathValues, Routes};

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, rename_all = "kebab-case")]
struct Conditions {
    /// Refuse if a queue has consumers, or an exchange has bindings or holds messages.
    #[serde(deserialize_with = "duemq_management::json::flag")]
    if_unused: bool,
    /// Refuse if a queue has messages.
    #[serde(deserialize_with = "duemq_management::json::flag")]
    if_empty: bool,
}

pub(crate) fn add(routes: &mut Routes) {
    add_exchanges(routes);
    add_queues(routes);
    add_bindings(routes);
}

fn add_exchanges(routes: &mut Routes) {
    const ONE: &str = "/exchanges/{vhost}/{exchange}";
    routes.get("/exchanges /exchanges/{vhost}", "Exchanges", |c: Call| async move {
        exchanges::list(&c.ops, &c.who, c.path.get("vhost"), &c.list).await
    });
    routes.get(ONE, "An exchange", |c: Call| async move {
        exchanges::get(&c.ops, &c.who, &c.path["vhost"], &c.path["exchange"]).await.map(Json)
    });
    routes.put(ONE, "Declare an exchange", |c: Call<(), Body<NewExchange>>| async move {
        exchanges::declare(&c.ops, &c.who, &c.path["vhost"], &c.path["exchange"], c.body.0).await
    });
    routes.delete(ONE, "Delete an exchange and what it holds", |c: Call<Query<Conditions>>| async move {
        exchanges::delete(&c.ops, &c.who, &c.path["vhost"], &c.path["exchange"], c.query.if_unused).await
    });
}

fn add_queues(routes: &mut Routes) {
    const ONE: &str = "/queues/{vhost}/{queue}";
    routes.get("/queues /queues/detailed /queues/{vhost}", "Queues", |c: Call| async move {
        queues::list(&c.ops, &c.who, c.path.get("vhost"), &c.list).await
    });
    routes.get(ONE, "A queue with its consumers", |c: Call| async move {
        queues::get(&c.ops, &c.who, &c.path["vhost"], &c.path["queue"]).await.map(Json)
    });
    routes.put(ONE, "Declare a queue", |c: Call<(), Body<NewQueue>>| async move {
        queues::declare(&c.ops, &c.who, &c.path["vhost"], &c.path["queue"], c.body.0).await
    });
    routes.delete(ONE, "Delete a queue", |c: Call<Query<Conditions>>| async move {
        let only = DeleteOnly { if_unused: c.query.if_unused, if_empty: c.query.if_empty };
        queues::delete(&c.ops, &c.who, &c.path["vhost"], &c.path["queue"], only).await
    });
    routes.delete("/queues/{vhost}/{queue}/contents", "Purge a queue", |c: Call| async move {
        queues::purge(&c.ops, &c.who, &c.path["vhost"], &c.path["queue"]).await.map(drop)
    });
    routes.own(|routes| {
        routes.put("/queues/{vhost}/{queue}/pause", "Stop a queue's deliveries", |c: Call| async move {
            queues::set_paused(&c.ops, &c.who, &c.path["vhost"], &c.path["queue"], true).await
        });
        routes.put("/queues/{vhost}/{queue}/resume", "Let a paused queue deliver again", |c: Call| async move {
            queues::set_paused(&c.ops, &c.who, &c.path["vhost"], &c.path["queue"], false).await
        });
    });
}

fn ends(path: &PathValues) -> BindingEnds {
    let (destination, destination_type) = match path.get("queue") {
        Some(queue) => (queue, DestinationType::Queue),
        None => (&path["exchange"], DestinationType::Exchange),
    };
    BindingEnds { source: path["source"].into(), destination: destination.into(), destination_type }
}

fn add_bindings(routes: &mut Routes) {
    const BETWEEN: &str = "/bindings/{vhost}/e/{source}/q/{queue} /bindings/{vhost}/e/{source}/e/{exchange}";
    const ONE: &str = "/bindings/{vhost}/e/{source}/q/{queue}/{key} /bindings/{vhost}/e/{source}/e/{exchange}/{key}";
    routes.get("/bindings /bindings/{vhost}", "Bindings", |c: Call| async move {
        bindings::list(&c.ops, &c.who, c.path.get("vhost")).await
    });
    routes.get("/exchanges/{vhost}/{exchange}/bindings/source", "Bindings from an exchange", |c: Call| async move {
        bindings::list_of(&c.ops, &c.who, &c.path["vhost"], BindingFilter::FromExchange(c.path["exchange"].into()))
            .await
    });
    routes.get("/exchanges/{vhost}/{exchange}/bindings/destination", "Bindings to an exchange", |c: Call| async move {
        bindings::list_of(&c.ops, &c.who, &c.path["vhost"], BindingFilter::ToExchange(c.path["exchange"].into())).await
    });
    routes.get("/queues/{vhost}/{queue}/bindings", "Bindings to a queue", |c: Call| async move {
        bindings::list_of(&c.ops, &c.who, &c.path["vhost"], BindingFilter::ToQueue(c.path["queue"].into())).await
    });
    routes.get(BETWEEN, "Bindings with these ends", |c: Call| async move {
        bindings::list_of(&c.ops, &c.who, &c.path["vhost"], BindingFilter::Between(ends(&c.path))).await
    });
    routes.post(BETWEEN, "Bind", |c: Call<(), Body<NewBinding>>| async move {
        let key = bindings::bind(&c.ops, &c.who, &c.path["vhost"], ends(&c.path), c.body.0).await?;
        Ok(Located([ends(&c.path).destination, key].map(|it| utf8_percent_encode(&it, SEGMENT).to_string()).join("/")))
    });
    routes.get(ONE, "A binding, by its properties_key", |c: Call| async move {
        bindings::get(&c.ops, &c.who, &c.path["vhost"], ends(&c.path), &c.path["key"]).await.map(Json)
    });
    routes.delete(ONE, "Unbind", |c: Call| async move {
        bindings::unbind(&c.ops, &c.who, &c.path["vhost"], ends(&c.path), &c.path["key"]).await
    });
}
