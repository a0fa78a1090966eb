//! Virtual hosts: list, add, change and delete.

use std::sync::Arc;

use duemq_management::limits::{Limit, of_vhosts};
use duemq_management::vhosts::{self, NewVhost, VhostView};
use duemq_management::{ListQuery, Role, exchanges, queues};

use super::losses::Stock;
use super::{ADMINISTRATION, Section, limits};
use crate::failure::Result;
use crate::routes::{Done, done};
use crate::view::form::{Field, Form};
use crate::view::{Column, Empty, Inline, Page, Tone, format};
use crate::visit::{Visit, address};

pub const SECTION: Section = Section {
    label: "Virtual hosts",
    group: ADMINISTRATION,
    icon: "M2.5 3h13v5h-13zM2.5 10h13v5h-13zM5.5 5.5h.1M5.5 12.5h.1",
    path: "/vhosts",
    role: Role::Administrator,
    needs_vhost: false,
    routes: |routes| {
        let routes = routes.page("/vhosts", list).form("/vhost", ask, set).form("/vhost/delete", ask_delete, delete);
        routes.form("/vhost/limits", limits::ask_of_vhost, limits::set_of_vhost)
    },
};

async fn list(visit: Arc<Visit>) -> Result<Page> {
    let page = visit.page_of(vhosts::list(&visit.api, &visit.who).await?, |vhost| vhost.name.clone())?;
    let limited = of_vhosts(&visit.api, &visit.who, None).await?;
    let row = |it: &VhostView| {
        let href = |path| visit.about(path, &it.name);
        vec![
            Inline::link(&it.name, address("/queues", [("vhost", it.name.as_str())])),
            Inline::name(&it.about.description),
            it.about.default_queue_type.into(),
            limits::summary(Limit::OF_VHOST, limited.iter().find(|own| own.vhost == it.name).map(|own| &own.value)),
            Inline::count(it.depth.messages_ready),
            Inline::count(it.depth.messages_unacknowledged),
            Inline::words([
                Inline::Button("Edit", href("/vhost"), Tone::Neutral),
                Inline::Button("Limits", href("/vhost/limits"), Tone::Neutral),
                Inline::button_if(!it.about.protected_from_deletion, "Delete", href("/vhost/delete"), Tone::Bad),
            ]),
        ]
    };
    let (text, number) = (Column::text, Column::number);
    let columns = [
        text("Name"),
        text("Description"),
        text("Queue type"),
        text("Limits"),
        number("Ready"),
        number("Unacked"),
        Column::ACTIONS,
    ];
    let card = visit.list(
        "virtual host",
        &page,
        columns,
        row,
        Empty::new("No virtual hosts", "Add one, or no client can connect."),
    );
    let page = Page::new("Virtual hosts", "Each has its own queues, exchanges, policies and permissions");
    Ok(page.action("New virtual host", visit.href("/vhost", &[]), Tone::Accent).with(card))
}

async fn ask(visit: Arc<Visit>) -> Result<Form> {
    let description = Field::text("description", "Description");
    let kind = Field::select("type", "Default queue type", &[("classic", "Classic"), ("quorum", "Quorum")]);
    let form = match visit.query.given("name") {
        None => Form::new(
            "New virtual host",
            "Add virtual host",
            [Field::text("name", "Name").required(), description, kind],
        ),
        Some(name) => {
            let about = vhosts::get(&visit.api, &visit.who, name).await?.about;
            let fields = [description.initial(about.description), kind.initial(about.default_queue_type)];
            Form::new("Edit a virtual host", "Save", fields).lead(Inline::name(name))
        }
    };
    Ok(form.back(visit.href("/vhosts", &[])))
}

async fn set(visit: Arc<Visit>) -> Result<Done> {
    let name = visit.name_or_new(visit.vhosts.iter().any(|name| name == visit.sent.get("name")))?;
    let [description, default_queue_type] = ["description", "type"].map(|field| Some(visit.sent.get(field).to_owned()));
    vhosts::set(&visit.api, &visit.who, name, NewVhost { description, default_queue_type, ..NewVhost::default() })
        .await?;
    done(visit.href("/vhosts", &[]), "The virtual host was saved.")
}

async fn ask_delete(visit: Arc<Visit>) -> Result<Form> {
    let (who, vhost, all) = (&visit.who, Some(visit.name()), ListQuery::default());
    let queues = queues::list(&visit.api, who, vhost, &all).await?.items;
    let held = exchanges::list(&visit.api, who, vhost, &all).await?.items.iter().map(|it| it.messages_delayed).sum();
    let loss = format!(
        "goes, with {}, {} and all its exchanges, policies and shovels. The queues hold {}. This cannot be undone.",
        format::counted(queues.len() as u64, "queue"),
        format::counted(held, "schedule"),
        Stock::of(&queues).in_words().unwrap_or("no message".into()),
    );
    Ok(Form::confirm("Delete this virtual host?", "Delete", [Inline::code(visit.name()), loss.into()])
        .back(visit.href("/vhosts", &[])))
}

async fn delete(visit: Arc<Visit>) -> Result<Done> {
    vhosts::delete(&visit.api, &visit.who, visit.name()).await?;
    done(visit.href("/vhosts", &[]), "The virtual host was deleted.")
}
