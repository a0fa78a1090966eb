//! The two ways in which programs written for RabbitMQ act later.

use lapin::types::AMQPValue;

use crate::client::{Client, Lifetime, assert_not_early, body, header, number, persistent, table, text, with_headers};
use crate::process::Broker;

#[tokio::test(flavor = "multi_thread")]
async fn an_order_is_dead_lettered_when_its_ttl_ends() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.queue_forwarding_to("waiting", "to-cancel", table([("x-message-ttl", number(500))])).await;
    let mut inbox = client.consume("to-cancel").await;

    let sent_at = client.publish("", "waiting", "order 42", persistent().with_message_id("m-42".into())).await;

    let order = inbox.take().await;
    assert_not_early(sent_at, 500);
    assert_eq!((body(&order), order.routing_key.as_str()), ("order 42", "to-cancel"));
    assert_eq!(order.properties.message_id(), &Some("m-42".into()));
    let [AMQPValue::FieldTable(death)] = header(&order, "x-death").as_array().unwrap().as_slice() else {
        panic!("not one death record: {:?}", order.properties);
    };
    let expected = table([
        ("count", number(1)),
        ("exchange", text("")),
        ("queue", text("waiting")),
        ("reason", text("expired")),
        ("routing-keys", AMQPValue::FieldArray(vec![text("waiting")].into())),
        ("time", AMQPValue::Timestamp(death.inner()["time"].as_timestamp().unwrap())),
    ]);
    assert_eq!(death, &expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delayed_exchange_releases_reminders_in_due_order() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.delayed_exchange_to("reminders", "due", Lifetime::Durable).await;
    let mut inbox = client.consume("due").await;

    let late = client.publish("reminders", "due", "late", with_headers([("x-delay", number(2000))])).await;
    let soon = client.publish("reminders", "due", "soon", with_headers([("x-delay", number(300))])).await;

    for (expected, sent_at, delay) in [("soon", soon, 300), ("late", late, 2000)] {
        let reminder = inbox.take().await;
        assert_not_early(sent_at, delay);
        assert_eq!((body(&reminder), reminder.exchange.as_str()), (expected, "reminders"));
        assert_eq!(header(&reminder, "x-delay"), &number(-delay));
    }
}
