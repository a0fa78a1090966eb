//! Bindings, which the pages of their two ends list.

use std::sync::Arc;

use duemq_core::Right;
use duemq_management::bindings::{self, BindingEnds, BindingView, DestinationType, NewBinding};

use super::flow::Place;
use super::{links, losses};
use crate::failure::Result;
use crate::input::Input;
use crate::routes::{Done, Routes, done};
use crate::view::form::{Field, Form};
use crate::view::{Card, Column, Empty, Inline, Tone};
use crate::visit::Visit;

pub fn routes(routes: Routes) -> Routes {
    routes.form("/bindings/new", ask_new, bind).form("/binding/delete", ask_delete, unbind)
}

/// For the page of a queue or an exchange, to which removing one leads back.
pub fn list(visit: &Visit, all: Vec<BindingView>) -> Result<Card> {
    let page = visit.page_of(all, |it| [it.source.as_str(), &it.routing_key, &it.destination].join("\n"))?;
    let row = |binding: &BindingView| {
        let (kind, destination) = match binding.destination_type {
            DestinationType::Queue => ("queue", visit.queue_link(&binding.destination)),
            DestinationType::Exchange => ("exchange", visit.exchange_link(&binding.destination)),
        };
        let (from, key) =
            ((visit.path.trim_start_matches('/'), visit.name()), ("key", binding.properties_key.as_str()));
        let remove = visit.href(
            "/binding/delete",
            &[("source", &binding.source), ("kind", kind), ("destination", &binding.destination), key, from],
        );
        vec![
            visit.exchange_link(&binding.source),
            Inline::code(&binding.routing_key),
            links::pairs(&binding.arguments),
            Inline::words([Inline::muted(kind), destination]),
            if binding.source.is_empty() {
                Inline::muted("built in")
            } else {
                // Permissions go by the name, whether it is a queue's or an exchange's.
                let may = visit.may_use_exchange(Right::Read, &binding.source)
                    && visit.may_use_queue(Right::Write, &binding.destination);
                Inline::button_if(may, "Unbind", remove, Tone::Bad)
            },
        ]
    };
    let columns: Vec<_> =
        ["From", "Routing key", "Arguments", "To"].map(Column::text).into_iter().chain([Column::ACTIONS]).collect();
    Ok(visit.list(
        "binding",
        &page,
        columns,
        row,
        Empty::new("It routes nowhere", "Add a binding to a queue or another exchange."),
    ))
}

fn ends(input: &Input) -> Result<BindingEnds> {
    Ok(BindingEnds {
        source: input.required("source", "an exchange")?.into(),
        destination: input.required("destination", "a queue or an exchange")?.into(),
        destination_type: if input.get("kind") == "exchange" {
            DestinationType::Exchange
        } else {
            DestinationType::Queue
        },
    })
}

fn origin(visit: &Visit) -> String {
    match visit.query.given("queue") {
        Some(queue) => visit.about("/queue", queue),
        None => visit.about("/exchange", visit.query.get("exchange")),
    }
}

async fn ask_new(visit: Arc<Visit>) -> Result<Form> {
    let fields = [
        Field::text("source", "From exchange").required().initial(visit.query.get("exchange")),
        Field::select("kind", "To", &[("queue", "A queue"), ("exchange", "Another exchange")]),
        Field::text("destination", "Its name").required().initial(visit.query.get("queue")),
        Field::text("key", "Routing key")
            .initial(visit.query.get("key"))
            .hint("On a topic exchange, * stands for one word and # for any number."),
        Field::area("arguments", "Arguments", 2)
            .hint(r#"For a headers exchange: a JSON object, such as {"x-match": "all", "region": "eu"}."#),
    ];
    Ok(Form::new("New binding", "Bind", fields).back(origin(&visit)))
}

async fn bind(visit: Arc<Visit>) -> Result<Done> {
    let binding =
        NewBinding { routing_key: visit.sent.get("key").into(), arguments: visit.sent.object("arguments")?.into() };
    bindings::bind(&visit.api, &visit.who, &visit.vhost, ends(&visit.sent)?, binding).await?;
    done(origin(&visit), "The binding was added.")
}

async fn ask_delete(visit: Arc<Visit>) -> Result<Form> {
    let it = bindings::get(&visit.api, &visit.who, &visit.vhost, ends(&visit.query)?, visit.query.get("key")).await?;
    let next = match it.destination_type {
        DestinationType::Queue => Place::Queue(&it.destination),
        DestinationType::Exchange => Place::Exchange(&it.destination),
    };
    let warnings = losses::dependents(&visit, Place::Exchange(&it.source), Some(next)).await?;
    let outcome = [
        Inline::code(it.source),
        "stops routing".into(),
        Inline::code(it.routing_key),
        "to".into(),
        Inline::code(it.destination),
    ];
    Ok(Form::confirm("Remove this binding?", "Unbind", outcome).warnings(warnings).back(origin(&visit)))
}

async fn unbind(visit: Arc<Visit>) -> Result<Done> {
    bindings::unbind(&visit.api, &visit.who, &visit.vhost, ends(&visit.query)?, visit.query.get("key")).await?;
    done(origin(&visit), "The binding was removed.")
}
