//! Exporting and importing definitions.

use std::sync::Arc;

use axum::http::header;
use axum::response::IntoResponse;
use duemq_management::{Role, definitions};

use super::{ADMINISTRATION, Section};
use crate::failure::Result;
use crate::input::Problem;
use crate::routes::{Answer, Done, done};
use crate::view::form::{Field, Form};
use crate::view::{Card, Facts, Inline, Page, Tone, format};
use crate::visit::Visit;

pub const SECTION: Section = Section {
    label: "Definitions",
    group: ADMINISTRATION,
    icon: "M4 2h6.5L14 5.5V16H4zM6.5 9h5M6.5 12h5",
    path: "/definitions",
    role: Role::Administrator,
    needs_vhost: false,
    routes: |routes| {
        routes.page("/definitions", show).other("/definitions/export", export).form("/definitions/import", ask, import)
    },
};

async fn show(visit: Arc<Visit>) -> Result<Page> {
    let download =
        |text, scope| Inline::Button(text, visit.href("/definitions/export", &[("scope", scope)]), Tone::Neutral);
    let own = Inline::words([
        "Exchanges, queues, bindings, policies and shovels of".into(),
        Inline::code(&visit.vhost),
        "· The shovels' passwords are in it as plain text.".into(),
    ]);
    let exports = Facts(vec![
        (
            download("Download all", ""),
            "Every virtual host, the users with their password hashes, and the shovels' passwords as plain text. Keep this file private.".into(),
        ),
        (download("Download this virtual host", "vhost"), own),
    ]);
    Ok(Page::new(
        "Definitions",
        "Everything that is declared, as JSON in RabbitMQ's format. Messages and schedules are not a part of it.",
    )
    .action("Import", visit.href("/definitions/import", &[]), Tone::Accent)
    .with(Card::new("Export", exports)))
}

async fn export(visit: Arc<Visit>) -> Result<Answer> {
    let vhost = visit.query.is_set("scope").then_some(visit.vhost.as_str());
    let definitions = definitions::export(&visit.api, &visit.who, vhost).await?;
    let headers = [
        (header::CONTENT_TYPE, "application/json"),
        (header::CONTENT_DISPOSITION, r#"attachment; filename="definitions.json""#),
    ];
    Ok(Answer::Other((headers, format!("{definitions:#}\n")).into_response()))
}

async fn ask(visit: Arc<Visit>) -> Result<Form> {
    let own = format!("Only the virtual host {}", visit.vhost);
    let fields = [
        Field::file("file", "File").hint("An export of DueMQ or RabbitMQ."),
        Field::area("text", "Or paste the JSON", 8),
        Field::select("scope", "Import into", &[("", "The whole broker"), ("vhost", &own)]),
    ];
    let lead = "Users, permissions, policies and shovels with the same names are replaced, and policies act at once.";
    Ok(Form::new("Import definitions", "Import", fields).lead(lead).back(visit.href("/definitions", &[])))
}

async fn import(visit: Arc<Visit>) -> Result<Done> {
    let json = visit.sent.given("file").or(visit.sent.given("text"));
    let json = json.ok_or(Problem::at("file", "Choose a file that is not empty, or paste its JSON."))?;
    let vhost = visit.sent.is_set("scope").then_some(visit.vhost.as_str());
    let report = definitions::import(&visit.api, &visit.who, vhost, json.to_owned()).await?;
    let warnings = format::shortened(&report.warnings.join("; "), 2000);
    let text = format!("The definitions were imported ({}). {warnings}", report.summary());
    done(visit.href("/definitions", &[]), text).map(|done| done.warn_if(!report.warnings.is_empty()))
}
