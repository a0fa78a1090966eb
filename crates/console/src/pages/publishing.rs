//! The form for a message, which publishing and scheduling share.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use duemq_management::messages::{self, Encoding, NewMessage};
use serde_json::json;

use super::links::{exchange_name, to_edit};
use crate::failure::{Failure, Result};
use crate::input::{Input, Problem};
use crate::routes::{Done, done};
use crate::view::form::{Field, Form};
use crate::visit::Visit;

pub fn address_fields(visit: &Visit) -> [Field; 2] {
    [
        Field::text("exchange", "Exchange")
            .initial(exchange_name(visit.query.get("exchange")))
            .hint("amq.default routes to the queue that the routing key names."),
        Field::text("key", "Routing key").known_as(&["routing_key"]).initial(visit.query.get("queue")),
    ]
}

/// Filled in with a message.
pub fn content_fields(message: NewMessage) -> [Field; 4] {
    let NewMessage { mut payload, payload_encoding, mut properties, .. } = message;
    let headers = properties.as_object_mut().and_then(|all| all.remove("headers")).unwrap_or_default();
    // A text area would not give these characters back as they were.
    let is_fragile = payload_encoding == Encoding::String && payload.contains(['\r', '\0']);
    if is_fragile {
        payload = BASE64_STANDARD.encode(payload);
    }
    let is_binary = is_fragile || payload_encoding == Encoding::Base64;
    [
        Field::area("payload", "Payload", 6).initial(payload),
        Field::checkbox("base64", "The payload is binary, written in base64", is_binary),
        Field::area("headers", "Headers", 2)
            .initial(to_edit(&headers))
            .hint(r#"A JSON object, such as {"tenant": "acme"}."#),
        Field::area("properties", "Properties", 2)
            .initial(to_edit(&properties))
            .hint(r#"A JSON object, such as {"content_type": "application/json", "priority": 5}."#),
    ]
}

pub fn read_exchange(sent: &Input) -> &str {
    exchange_name(sent.get("exchange"))
}

pub fn read_message(sent: &Input) -> Result<NewMessage> {
    let (mut properties, headers) = (sent.object("properties")?, sent.object("headers")?);
    properties.entry("delivery_mode").or_insert(json!(2));
    if !headers.is_empty() && properties.insert("headers".into(), headers.into()).is_some() {
        return Err(
            Problem::at("properties", "Give the headers either here or in their own field, not in both.").into()
        );
    }
    let properties = properties.into();
    duemq_management::json::check_property_names(&properties)
        .map_err(|error| Problem { field: Some("properties"), ..Failure::from(error).problem })?;
    Ok(NewMessage {
        routing_key: sent.get("key").into(),
        // A browser sends each line break as CRLF, whatever was typed.
        payload: sent.get("payload").replace("\r\n", "\n"),
        payload_encoding: if sent.is_set("base64") { Encoding::Base64 } else { Encoding::String },
        properties,
    })
}

fn origin(visit: &Visit) -> String {
    match visit.query.given("queue") {
        Some(queue) => visit.about("/queue", queue),
        None => visit.about("/exchange", exchange_name(visit.query.get("exchange"))),
    }
}

pub async fn ask(visit: Arc<Visit>) -> Result<Form> {
    let fields: Vec<_> = address_fields(&visit).into_iter().chain(content_fields(NewMessage::default())).collect();
    Ok(Form::new("Publish a message", "Publish", fields).back(origin(&visit)))
}

pub async fn publish(visit: Arc<Visit>) -> Result<Done> {
    if !messages::publish(&visit.api, &visit.who, &visit.vhost, read_exchange(&visit.sent), read_message(&visit.sent)?)
        .await?
    {
        return Err(Problem::at(
            "key",
            "The exchange has no route for this message, so it was not kept. Check the routing key.",
        )
        .into());
    }
    done(origin(&visit), "The message was published.")
}
