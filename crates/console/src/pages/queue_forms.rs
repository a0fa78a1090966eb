//! Declaring, purging and deleting a queue.

use std::sync::Arc;

use duemq_management::queues::{self, DeleteOnly, NewQueue};
use serde_json::Value;

use super::flow::Place;
use super::losses::{self, Stock};
use crate::failure::Result;
use crate::input::Problem;
use crate::routes::{Done, Routes, done};
use crate::view::form::{Field, Form};
use crate::view::{Inline, format};
use crate::visit::Visit;

pub fn routes(routes: Routes) -> Routes {
    let routes = routes.form("/queues/new", ask_new, declare);
    routes.form("/queue/purge", ask_purge, purge).form("/queue/delete", ask_delete, delete)
}

async fn ask_new(visit: Arc<Visit>) -> Result<Form> {
    let fields = [
        Field::text("name", "Name").required().initial(visit.name()),
        Field::select(
            "type",
            "Type",
            &[("", "The virtual host's default"), ("classic", "Classic"), ("quorum", "Quorum")],
        ),
        Field::checkbox("durable", "Durable: it survives a restart", true),
        Field::checkbox("auto_delete", "Delete it when its last consumer leaves", false),
        Field::text("ttl", "Message TTL")
            .known_as(&["x-message-ttl"])
            .hint("How long a message may wait, such as 30s or 15m. No limit if empty."),
        Field::text("length", "Maximum length").known_as(&["x-max-length"]).hint("In messages. No limit if empty."),
        Field::text("target", "Dead-letter exchange")
            .known_as(&["x-dead-letter-exchange"])
            .hint("Gets what expires, overflows or is rejected. amq.default is the default exchange."),
        Field::text("key", "Dead-letter routing key")
            .known_as(&["x-dead-letter-routing-key"])
            .hint("Each message keeps its own if this is empty."),
        Field::text("rate", "Delivery rate")
            .known_as(&["x-max-delivery-rate"])
            .hint("The most messages a second, over all consumers, such as 50 or 0.5. No limit if empty."),
        Field::text("steps", "Retry steps")
            .known_as(&["x-delayed-retry-steps"])
            .hint("The rest after each requeue, such as 15s, 15s, 5m. The requeue after the last is dead-lettered."),
        Field::area("arguments", "Other arguments", 2).hint(r#"A JSON object, such as {"x-max-priority": 5}."#),
    ];
    Ok(Form::new("New queue", "Declare queue", fields).back(visit.href("/queues", &[])))
}

async fn declare(visit: Arc<Visit>) -> Result<Done> {
    let sent = &visit.sent;
    let (name, mut arguments) = (sent.required("name", "a name")?, sent.object("arguments")?);
    let target = sent.given("target").map(super::links::wire_name);
    let given = [
        ("x-queue-type", sent.given("type").map(Value::from)),
        ("x-message-ttl", sent.span("ttl")?.map(Value::from)),
        ("x-max-length", sent.number::<u64>("length")?.map(Value::from)),
        ("x-max-delivery-rate", sent.decimal("rate")?.map(Value::Number)),
        ("x-delayed-retry-steps", sent.spans("steps")?.map(Value::from)),
        ("x-dead-letter-exchange", target.map(Value::from)),
        ("x-dead-letter-routing-key", sent.given("key").map(Value::from)),
    ];
    arguments.extend(given.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    if sent.is_set("key") && !arguments.contains_key("x-dead-letter-exchange") {
        return Err(Problem::at("target", "Enter a dead-letter exchange, or leave its routing key empty too.").into());
    }
    let queue = NewQueue {
        durable: sent.is_set("durable"),
        auto_delete: sent.is_set("auto_delete"),
        arguments: arguments.into(),
    };
    let is_new = queues::declare(&visit.api, &visit.who, &visit.vhost, name, queue).await?;
    done(
        visit.about("/queue", name),
        if is_new { "The queue was declared." } else { "This queue exists already, with the same settings." },
    )
}

async fn ask_purge(visit: Arc<Visit>) -> Result<Form> {
    let queue = visit.queue().await?;
    let mut stock = Stock::of([&queue]);
    let held = std::mem::take(&mut stock.unacknowledged);
    let lost = stock.in_words().unwrap_or("no message, as it is now".into());
    let outcome =
        [Inline::code(visit.name()), format!("loses {lost}. Nothing is dead-lettered. This cannot be undone.").into()];
    let held = (held > 0).then(|| format!("Its consumers keep {}.", format::counted(held, "unacknowledged message")));
    let form = Form::confirm("Purge this queue?", "Purge", outcome.into_iter().chain(held.map(Inline::from)));
    Ok(form.back(visit.about("/queue", visit.name())))
}

async fn purge(visit: Arc<Visit>) -> Result<Done> {
    let count = queues::purge(&visit.api, &visit.who, &visit.vhost, visit.name()).await?;
    done(visit.about("/queue", visit.name()), format!("Purged {}.", format::counted(count, "message")))
}

async fn ask_delete(visit: Arc<Visit>) -> Result<Form> {
    let queue = visit.queue().await?;
    let (messages, consumers) = (
        Stock::of([&queue]).in_words().unwrap_or("no message".into()),
        format::counted(queue.consumers as u64, "consumer"),
    );
    let outcome = [
        Inline::code(visit.name()),
        format!("goes, with its bindings and {consumers}. It holds {messages}. This cannot be undone.").into(),
    ];
    let warnings = losses::dependents(&visit, Place::Queue(visit.name()), None).await?;
    Ok(Form::confirm("Delete this queue?", "Delete", outcome)
        .warnings(warnings)
        .back(visit.about("/queue", visit.name())))
}

async fn delete(visit: Arc<Visit>) -> Result<Done> {
    queues::delete(&visit.api, &visit.who, &visit.vhost, visit.name(), DeleteOnly::default()).await?;
    done(visit.href("/queues", &[]), "The queue was deleted.")
}
