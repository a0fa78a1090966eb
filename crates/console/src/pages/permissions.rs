//! A user's permissions and topic permissions. `name` is the user, and `in` the vhost that they are for.

use std::sync::Arc;

use duemq_management::Error;
use duemq_management::permissions::{self, Grant, PermissionView, TopicGrant};

use crate::failure::Result;
use crate::input::Problem;
use crate::routes::{Done, Routes, done};
use crate::view::form::{Field, Form};
use crate::view::{Card, Column, Empty, Inline, Table, Tone};
use crate::visit::Visit;

pub fn routes(routes: Routes) -> Routes {
    routes.form("/permission", ask, set).form("/topic-permission", ask_topic, set_topic).form(
        "/permission/delete",
        ask_delete,
        delete,
    )
}

fn columns(titles: [&'static str; 4]) -> Vec<Column> {
    titles.map(Column::text).into_iter().chain([Column::ACTIONS]).collect()
}

fn actions(edit: String, remove: String) -> Inline {
    Inline::words([Inline::Button("Edit", edit, Tone::Neutral), Inline::Button("Remove", remove, Tone::Bad)])
}

pub async fn cards(visit: &Visit) -> Result<[Card; 2]> {
    let (name, user) = (("name", visit.name()), Some(visit.name()));
    let plain = permissions::list(&visit.api, &visit.who, None, user).await?.into_iter().map(
        |PermissionView { vhost, grant, .. }| {
            let href = |path| visit.href(path, &[name, ("in", &vhost)]);
            let actions = actions(href("/permission"), href("/permission/delete"));
            vec![
                Inline::name(&vhost),
                Inline::code(grant.configure),
                Inline::code(grant.write),
                Inline::code(grant.read),
                actions,
            ]
        },
    );
    let topics = permissions::list_topics(&visit.api, &visit.who, None, user).await?.into_iter().map(
        |PermissionView { vhost, grant, .. }| {
            let href = |path| visit.href(path, &[name, ("in", &vhost), ("exchange", &grant.exchange)]);
            let actions = actions(href("/topic-permission"), href("/permission/delete"));
            vec![
                Inline::name(vhost),
                Inline::name(grant.exchange),
                Inline::code(grant.write),
                Inline::code(grant.read),
                actions,
            ]
        },
    );
    let no_access = Empty::new("No access", "Set permissions in a virtual host, or this user cannot connect.");
    let any_key = Empty::new(
        "Any routing key",
        "Set a topic permission to limit the keys that this user may use on a topic exchange.",
    );
    let has_room = !free_vhosts(visit).await?.is_empty();
    Ok([
        Card::new("Permissions", Table::new(columns(["Virtual host", "Configure", "Write", "Read"]), plain, no_access))
            .action_if(has_room, "Set permissions", visit.href("/permission", &[name])),
        Card::new(
            "Topic permissions",
            Table::new(columns(["Virtual host", "Exchange", "Write", "Read"]), topics, any_key),
        )
        .tool(Inline::Button(
            "Set a topic permission",
            visit.href("/topic-permission", &[name]),
            Tone::Neutral,
        )),
    ])
}

/// The vhosts in which the user has no permissions yet.
async fn free_vhosts(visit: &Visit) -> Result<Vec<&str>> {
    let granted = permissions::list(&visit.api, &visit.who, None, Some(visit.name())).await?;
    Ok(visit.vhosts.iter().map(String::as_str).filter(|name| granted.iter().all(|it| it.vhost != *name)).collect())
}

async fn find_topic(visit: &Visit, vhost: &str, exchange: &str) -> Result<Option<TopicGrant>> {
    let all = permissions::list_topics(&visit.api, &visit.who, Some(vhost), Some(visit.name())).await?;
    Ok(all.into_iter().map(|it| it.grant).find(|grant| grant.exchange == exchange))
}

/// A new permission is for one of `vhosts`. That of an old one cannot change.
fn form(visit: &Visit, title: &str, vhosts: &[&str], mut fields: Vec<Field>) -> Form {
    let mut lead = vec!["For".into(), Inline::code(visit.name())];
    match visit.query.given("in") {
        Some(vhost) => lead.extend(["in".into(), Inline::code(vhost)]),
        None => {
            let choices: Vec<_> = vhosts.iter().map(|name| (*name, *name)).collect();
            fields.insert(0, Field::select("in", "Virtual host", &choices).initial(&visit.vhost));
        }
    }
    lead.extend(visit.query.given("exchange").into_iter().flat_map(|name| ["on".into(), Inline::code(name)]));
    lead.push("· Regular expressions, of which .* allows everything and an empty one nothing.".into());
    Form::new(title, "Save", fields).lead(Inline::words(lead)).back(visit.about("/user", visit.name()))
}

async fn ask(visit: Arc<Visit>) -> Result<Form> {
    let (title, [configure, write, read]) = match visit.query.given("in") {
        Some(vhost) => {
            let it = permissions::get(&visit.api, &visit.who, vhost, visit.name()).await?.grant;
            ("Edit permissions", [it.configure, it.write, it.read])
        }
        None => ("Set permissions", Default::default()),
    };
    let patterns = vec![
        Field::text("configure", "Configure")
            .initial(configure)
            .hint("The names that the user may declare and delete."),
        Field::text("write", "Write")
            .initial(write)
            .hint("Exchanges to publish and schedule to, and queues to bind or replay to."),
        Field::text("read", "Read")
            .initial(read)
            .hint("Queues to consume, browse and purge, and exchanges to bind to or see the schedules of."),
    ];
    Ok(form(&visit, title, &free_vhosts(&visit).await?, patterns))
}

async fn set(visit: Arc<Visit>) -> Result<Done> {
    let vhost = match visit.query.given("in") {
        Some(vhost) => vhost,
        None if free_vhosts(&visit).await?.contains(&visit.sent.get("in")) => visit.sent.get("in"),
        None => return Err(Problem::at("in", "This user has permissions there by now. Go back and edit them.").into()),
    };
    let [configure, write, read] = ["configure", "write", "read"].map(|field| visit.sent.get(field).to_owned());
    let is_empty = [&configure, &write, &read].iter().all(|pattern| pattern.is_empty());
    permissions::set(&visit.api, &visit.who, vhost, visit.name(), Grant { configure, write, read }).await?;
    let text = if is_empty { "The permissions were saved. They allow nothing." } else { "The permissions were saved." };
    done(visit.about("/user", visit.name()), text).map(|done| done.warn_if(is_empty))
}

async fn ask_topic(visit: Arc<Visit>) -> Result<Form> {
    let (title, mut fields, write, read) = match visit.query.given("in").zip(visit.query.given("exchange")) {
        Some((vhost, exchange)) => {
            let missing = || Error::missing("topic permission for", visit.name());
            let it = find_topic(&visit, vhost, exchange).await?.ok_or_else(missing)?;
            ("Edit a topic permission", Vec::new(), it.write, it.read)
        }
        None => {
            let exchange = Field::text("exchange", "Topic exchange").required().hint("Its exact name.");
            ("Set a topic permission", vec![exchange], ".*".into(), ".*".into())
        }
    };
    fields.extend([
        Field::text("write", "Write").initial(write).hint("The routing keys that the user may publish with."),
        Field::text("read", "Read").initial(read).hint("The routing keys that the user may bind with."),
    ]);
    Ok(form(&visit, title, &visit.vhosts.iter().map(String::as_str).collect::<Vec<_>>(), fields))
}

async fn set_topic(visit: Arc<Visit>) -> Result<Done> {
    let [vhost, exchange] = ["in", "exchange"].map(|name| visit.query.given(name).unwrap_or(visit.sent.get(name)));
    if !visit.query.is_set("exchange") && find_topic(&visit, vhost, exchange).await?.is_some() {
        return Err(Problem::at("exchange", "This user has a topic permission there. Go back and edit it.").into());
    }
    let [write, read] = ["write", "read"].map(|field| visit.sent.get(field).to_owned());
    let grant = TopicGrant { exchange: exchange.into(), write, read };
    permissions::set_topic(&visit.api, &visit.who, vhost, visit.name(), grant).await?;
    done(visit.about("/user", visit.name()), "The topic permission was saved.")
}

async fn ask_delete(visit: Arc<Visit>) -> Result<Form> {
    let outcome = match visit.query.find("exchange") {
        Some(exchange) => ["may use any routing key again on".into(), Inline::code(exchange)],
        None => ["loses all access to".into(), Inline::code(visit.query.get("in"))],
    };
    let form =
        Form::confirm("Remove this permission?", "Remove", [Inline::code(visit.name())].into_iter().chain(outcome));
    Ok(form.back(visit.about("/user", visit.name())))
}

async fn delete(visit: Arc<Visit>) -> Result<Done> {
    let (vhost, user) = (visit.query.get("in"), visit.name());
    match visit.query.find("exchange") {
        None => permissions::clear(&visit.api, &visit.who, vhost, user).await?,
        exchange => permissions::clear_topics(&visit.api, &visit.who, vhost, user, exchange).await?,
    }
    done(visit.about("/user", user), "The permission was removed.")
}
