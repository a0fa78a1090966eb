//! A user's permissions and topic permissions. `name` is the user, and `in` the vhost that they are for.

use std::sync::Arc;

use duemq_management::permissions::{self, Grant, PermissionView, TopicGrant};

use crate::failure::Result;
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

pub async fn cards(visit: &Visit) -> Result<[Card; 2]> {
    let (name, user) = (("name", visit.name()), Some(visit.name()));
    let plain = permissions::list(&visit.api, &visit.who, None, user).await?.into_iter().map(
        |PermissionView { vhost, grant, .. }| {
            let href = |path| visit.href(path, &[name, ("in", &vhost)]);
            let actions = [
                Inline::Button("Edit", href("/permission"), Tone::Neutral),
                Inline::Button("Remove", href("/permission/delete"), Tone::Bad),
            ];
            vec![
                Inline::name(&vhost),
                Inline::code(grant.configure),
                Inline::code(grant.write),
                Inline::code(grant.read),
                Inline::words(actions),
            ]
        },
    );
    let topics = permissions::list_topics(&visit.api, &visit.who, None, user).await?.into_iter().map(
        |PermissionView { vhost, grant, .. }| {
            let remove = Inline::Button(
                "Remove",
                visit.href("/permission/delete", &[name, ("in", &vhost), ("exchange", &grant.exchange)]),
                Tone::Bad,
            );
            vec![
                Inline::name(vhost),
                Inline::name(grant.exchange),
                Inline::code(grant.write),
                Inline::code(grant.read),
                remove,
            ]
        },
    );
    let no_access = Empty::new("No access", "Set permissions in a virtual host, or this user cannot connect.");
    let any_key = Empty::new(
        "Any routing key",
        "Set a topic permission to limit the keys that this user may use on a topic exchange.",
    );
    Ok([
        Card::new("Permissions", Table::new(columns(["Virtual host", "Configure", "Write", "Read"]), plain, no_access))
            .tool(Inline::Button("Set permissions", visit.href("/permission", &[name]), Tone::Accent)),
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

fn form(visit: &Visit, title: &str, patterns: [Field; 3]) -> Form {
    let vhosts: Vec<_> = visit.vhosts.iter().map(|name| (name.as_str(), name.as_str())).collect();
    let vhost = Field::select("in", "Virtual host", &vhosts).initial(visit.query.given("in").unwrap_or(&visit.vhost));
    let lead = Inline::words([
        "For".into(),
        Inline::code(visit.name()),
        "· Regular expressions, of which an empty one allows nothing.".into(),
    ]);
    Form::new(title, "Save", [vhost].into_iter().chain(patterns).collect::<Vec<_>>())
        .lead(lead)
        .back(visit.about("/user", visit.name()))
}

async fn ask(visit: Arc<Visit>) -> Result<Form> {
    let Grant { configure, write, read } = match visit.query.given("in") {
        Some(vhost) => permissions::get(&visit.api, &visit.who, vhost, visit.name()).await?.grant,
        None => Grant { configure: ".*".into(), write: ".*".into(), read: ".*".into() },
    };
    let patterns = [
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
    Ok(form(&visit, "Set permissions", patterns))
}

async fn set(visit: Arc<Visit>) -> Result<Done> {
    let [configure, write, read] = ["configure", "write", "read"].map(|field| visit.sent.get(field).to_owned());
    permissions::set(&visit.api, &visit.who, visit.sent.get("in"), visit.name(), Grant { configure, write, read })
        .await?;
    done(visit.about("/user", visit.name()), "The permissions were saved.")
}

async fn ask_topic(visit: Arc<Visit>) -> Result<Form> {
    let patterns = [
        Field::text("exchange", "Topic exchange").required().hint("Its exact name."),
        Field::text("write", "Write").initial(".*").hint("The routing keys that the user may publish with."),
        Field::text("read", "Read").initial(".*").hint("The routing keys that the user may bind with."),
    ];
    Ok(form(&visit, "Set a topic permission", patterns))
}

async fn set_topic(visit: Arc<Visit>) -> Result<Done> {
    let [exchange, write, read] = ["exchange", "write", "read"].map(|field| visit.sent.get(field).to_owned());
    permissions::set_topic(
        &visit.api,
        &visit.who,
        visit.sent.get("in"),
        visit.name(),
        TopicGrant { exchange, write, read },
    )
    .await?;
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
