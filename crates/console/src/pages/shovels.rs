//! Shovels: their state, and adding, editing, restarting and deleting one.

use std::sync::Arc;

use duemq_management::{Role, parameters};
use duemq_shovel::{COMPONENT, ShovelStatus, Uri};
use serde_json::json;

use super::{ADMINISTRATION, Section, links};
use crate::failure::Result;
use crate::input::Problem;
use crate::routes::{Done, done};
use crate::view::form::{Field, Form};
use crate::view::{Column, Empty, Inline, Page, Tone};
use crate::visit::Visit;

pub const SECTION: Section = Section {
    label: "Shovels",
    group: ADMINISTRATION,
    icon: "M2.5 6h12M11.5 3l3 3-3 3M15.5 12h-12M6.5 9l-3 3 3 3",
    path: "/shovels",
    role: Role::Policymaker,
    needs_vhost: true,
    routes: |routes| {
        let routes = routes.page("/shovels", list).form("/shovel", ask, set);
        routes.form("/shovel/restart", ask_restart, restart).form("/shovel/delete", ask_delete, delete)
    },
};

fn end(uri: &str, queue: &Option<String>, exchange: &Option<String>) -> Inline {
    let place = match (queue, exchange) {
        (Some(queue), _) => Inline::words(["queue".into(), Inline::name(queue)]),
        (_, Some(exchange)) => Inline::words(["exchange".into(), Inline::name(exchange)]),
        _ => "each message's own exchange".into(),
    };
    Inline::lines([
        place,
        Inline::muted(Inline::name(if uri == "amqp://" { "amqp:// (the virtual host /)" } else { uri })),
    ])
}

fn state(shovel: &ShovelStatus) -> Inline {
    let badge = match (shovel.state, shovel.blocked_status) {
        ("running", "blocked") => Inline::badge("blocked", Tone::Warn),
        ("running", _) if shovel.set_aside == 0 => Inline::badge("running", Tone::Good),
        ("terminated", _) => Inline::badge("terminated", Tone::Bad),
        (other, _) => Inline::badge(other, Tone::Warn),
    };
    Inline::lines([badge].into_iter().chain(shovel.reason.as_ref().map(|why| Inline::muted(Inline::name(why)))))
}

async fn all(visit: &Visit) -> Result<Vec<ShovelStatus>> {
    Ok(duemq_shovel::statuses(&visit.api, &visit.who, Some(&visit.vhost)).await?)
}

async fn list(visit: Arc<Visit>) -> Result<Page> {
    let page = visit.page_of(all(&visit).await?, |shovel| shovel.name.clone())?;
    let row = |it: &ShovelStatus| {
        vec![
            Inline::name(&it.name),
            state(it),
            end(&it.src_uri, &it.src_queue, &it.src_exchange),
            end(&it.dest_uri, &it.dest_queue, &it.dest_exchange),
            Inline::count(it.forwarded),
            Inline::count(it.set_aside),
            Inline::words([
                Inline::Button("Edit", visit.about("/shovel", &it.name), Tone::Neutral),
                Inline::Button("Restart", visit.about("/shovel/restart", &it.name), Tone::Neutral),
                Inline::Button("Delete", visit.about("/shovel/delete", &it.name), Tone::Bad),
            ]),
        ]
    };
    let (text, number) = (Column::text, Column::number);
    let columns =
        [text("Name"), text("State"), text("From"), text("To"), number("Moved"), number("Set aside"), Column::ACTIONS];
    let empty = Empty::new("No shovels", "With two of them, DueMQ keeps time for a RabbitMQ that you already have.");
    let card = visit.list("shovel", &page, columns, row, empty);
    let page = Page::new("Shovels", "They move messages between this broker and another");
    Ok(page.action("New shovel", visit.href("/shovel", &[]), Tone::Accent).live([card]))
}

/// The keys that have a field of their own.
const KEYS: [&str; 5] = ["src-uri", "src-queue", "dest-uri", "dest-queue", "dest-exchange"];

async fn ask(visit: Arc<Visit>) -> Result<Form> {
    let own = Uri::local(&visit.vhost);
    let (title, submit, mut fields, mut value) = match visit.query.given("name") {
        Some(name) => {
            let mut stored = parameters::get(&visit.api, &visit.who, COMPONENT, &visit.vhost, name).await?;
            stored.hide_secrets(&visit.api);
            ("Edit shovel", "Save shovel", Vec::new(), stored.value)
        }
        None => {
            let name = Field::text("name", "Name").required();
            ("New shovel", "Add shovel", vec![name], json!({"src-uri": own, "dest-uri": own}))
        }
    };
    // An empty name and a list of URIs cannot be written in a field, and stay among the further keys.
    let mut field = |key: &'static [&'static str], label| {
        let text = value[key[0]].as_str().unwrap_or_default().to_owned();
        value.as_object_mut().filter(|_| !text.is_empty()).map(|all| all.remove(key[0]));
        Field::text(key[0], label).known_as(key).initial(text)
    };
    let uris = format!("{own} is this virtual host, and amqps://user:password@host/vhost another broker.");
    fields.extend([
        field(&KEYS[..1], "Source URI").masked(Uri::without_password).hint(uris),
        field(&KEYS[1..2], "Source queue"),
        field(&KEYS[2..3], "Destination URI").masked(Uri::without_password),
        field(&KEYS[3..4], "Destination queue"),
        field(&KEYS[4..], "Destination exchange").hint("In place of a queue. Routing keys are kept."),
    ]);
    let more = Field::area("more", "Further keys", 3).initial(links::to_edit(&value));
    fields.push(more.hint(r#"As JSON, such as {"src-delete-after": "queue-length"}"#));
    let lead = visit.query.given("name").map(|name| {
        let text = match visit.who.has(Role::Administrator) {
            true => "restarts with your permissions. A URI that stays as it is keeps its password.",
            false => "restarts with your permissions. Give each password again in place of ****.",
        };
        Inline::words([Inline::code(name), text.into()])
    });
    Ok(Form::new(title, submit, fields).lead(lead.unwrap_or_default()).back(visit.href("/shovels", &[])))
}

async fn set(visit: Arc<Visit>) -> Result<Done> {
    let name = visit.name_or_new(all(&visit).await?.iter().any(|shovel| shovel.name == visit.sent.get("name")))?;
    let mut definition = visit.sent.object("more")?;
    for key in KEYS {
        definition.extend(visit.sent.given(key).map(|value| (key.into(), value.into())));
    }
    if !definition.contains_key("src-exchange") && !definition.contains_key("src-queue") {
        return Err(Problem::at("src-queue", "Enter a source queue.").into());
    }
    parameters::set(&visit.api, &visit.who, COMPONENT, &visit.vhost, name, &definition.into()).await?;
    done(visit.href("/shovels", &[]), "The shovel was saved.")
}

async fn ask_restart(visit: Arc<Visit>) -> Result<Form> {
    let outcome = [Inline::code(visit.name()), "finishes the messages on their way, and connects again.".into()];
    Ok(Form::confirm("Restart this shovel?", "Restart", outcome).harmless().back(visit.href("/shovels", &[])))
}

async fn restart(visit: Arc<Visit>) -> Result<Done> {
    duemq_shovel::restart(&visit.api, &visit.who, &visit.vhost, visit.name()).await?;
    done(visit.href("/shovels", &[]), "The shovel was restarted.")
}

async fn ask_delete(visit: Arc<Visit>) -> Result<Form> {
    let outcome = [Inline::code(visit.name()), "stops. What it has not moved stays in its source queue.".into()];
    Ok(Form::confirm("Delete this shovel?", "Delete", outcome).back(visit.href("/shovels", &[])))
}

async fn delete(visit: Arc<Visit>) -> Result<Done> {
    parameters::clear(&visit.api, &visit.who, COMPONENT, &visit.vhost, visit.name()).await?;
    done(visit.href("/shovels", &[]), "The shovel was deleted.")
}
