//! What a restart on the same data folder keeps. The broker is killed, so a reply must have meant "on disk".

use std::time::{Duration, Instant};

use lapin::BasicProperties;

use crate::client::Lifetime::{Durable, Transient};
use crate::client::{Client, assert_not_early, body, header, number, patiently, persistent, table, text, with_headers};
use crate::process::Broker;

#[tokio::test(flavor = "multi_thread")]
async fn durable_exchanges_queues_and_bindings_still_route_with_their_arguments() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.exchange("front", "topic", Durable, table([("alternate-exchange", text("amq.fanout"))])).await;
    client.exchange("back", "direct", Durable, table([])).await;
    let link =
        client.channel.exchange_bind("back".into(), "front".into(), "eu.*".into(), Default::default(), table([]));
    patiently(link).await.unwrap();
    client.queue_forwarding_to("latest", "pushed-out", table([("x-max-length", number(1))])).await;
    client.bind("latest", "back", "eu.paid").await;
    client.plain_queue("unrouted").await;
    client.bind("unrouted", "amq.fanout", "").await;

    let broker = broker.kill().restart();

    let client = Client::connect(&broker).await;
    for (key, body) in [("eu.paid", "first"), ("eu.paid", "second"), ("us.paid", "elsewhere")] {
        client.publish("front", key, body, persistent()).await;
    }
    assert_eq!(client.drain("latest").await, ["second"]);
    assert_eq!(client.drain("unrouted").await, ["elsewhere"]);
    assert_eq!(body(&client.consume("pushed-out").await.take().await), "first");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_was_transient_deleted_unbound_or_purged_stays_gone() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    let channel = &client.channel;
    for (name, lifetime) in [("transient", Transient), ("deleted", Durable), ("kept", Durable)] {
        client.queue(name, lifetime, table([])).await;
        client.exchange(name, "direct", lifetime, table([])).await;
        client.bind(name, name, "key").await;
        client.publish(name, "key", "old", persistent()).await;
    }
    patiently(channel.queue_delete("deleted".into(), Default::default())).await.unwrap();
    patiently(channel.exchange_delete("deleted".into(), Default::default())).await.unwrap();
    patiently(channel.queue_unbind("kept".into(), "kept".into(), "key".into(), table([]))).await.unwrap();
    patiently(channel.queue_purge("kept".into(), Default::default())).await.unwrap();

    let broker = broker.kill().restart();

    let client = Client::connect(&broker).await;
    client.publish("kept", "key", "no longer routed", persistent()).await;
    assert_eq!(client.drain("kept").await, [""; 0]);
    assert!(!client.has_exchange("deleted").await, "the deleted exchange is back");
    for name in ["transient", "deleted"] {
        assert!(!client.has_queue(name).await, "queue {name} is back");
        client.plain_queue(name).await;
        assert_eq!(client.drain(name).await, [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_durable_queue_keeps_transient_messages_with_their_properties() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.plain_queue("orders").await;
    let transient = with_headers([("order", number(42))]).with_delivery_mode(1).with_correlation_id("c-1".into());
    let messages = [("persistent", persistent()), ("transient", transient), ("unsaid", BasicProperties::default())];
    for (body, properties) in &messages {
        client.publish("", "orders", body, properties.clone()).await;
    }

    let broker = broker.kill().restart();

    let client = Client::connect(&broker).await;
    for (expected, properties) in &messages {
        let message = client.get("orders").await.unwrap_or_else(|| panic!("the {expected} message is gone"));
        assert_eq!((body(&message), &message.properties), (*expected, properties));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transient_exchange_that_holds_a_message_survives_with_its_bindings() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.delayed_exchange_to("later", "bound-before", Transient).await;
    let properties = with_headers([("x-delay", number(2000))]).with_delivery_mode(1);
    let sent_at = client.publish("later", "bound-before", "held", properties).await;
    client.plain_queue("bound-after").await;
    client.bind("bound-after", "later", "bound-before").await;

    let broker = broker.kill().restart();

    let client = Client::connect(&broker).await;
    for queue in ["bound-before", "bound-after"] {
        let message = client.consume(queue).await.take().await;
        assert_not_early(sent_at, 2000);
        assert_eq!((body(&message), header(&message, "x-delay")), ("held", &number(-2000)));
    }
    // The program that declared it must be able to declare it again.
    client.delayed_exchange_to("later", "bound-before", Transient).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn unacknowledged_messages_come_back_in_place_and_marked_redelivered() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.plain_queue("work").await;
    for body in ["first", "second", "never delivered"] {
        client.publish("", "work", body, persistent()).await;
    }
    for expected in ["first", "second"] {
        let message = client.get("work").await.unwrap();
        assert_eq!((body(&message), message.redelivered), (expected, false));
    }

    let broker = broker.kill().restart();

    let client = Client::connect(&broker).await;
    for expected in ["first", "second"] {
        let message = client.get("work").await.unwrap();
        assert_eq!((body(&message), message.redelivered), (expected, true));
    }
    assert_eq!(client.drain("work").await, ["never delivered"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_starts_afresh_so_a_waiting_queue_forwards_its_messages_before_it_expires() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    let arguments = table([("x-message-ttl", number(1000)), ("x-expires", number(2000))]);
    client.queue_forwarding_to("waiting", "due", arguments).await;
    client.publish("", "waiting", "order 42", persistent()).await;

    let stopped = broker.kill();
    tokio::time::sleep(Duration::from_millis(2200)).await;
    let restarted_at = Instant::now();
    let broker = stopped.restart();

    let client = Client::connect(&broker).await;
    assert_eq!(body(&client.consume("due").await.take().await), "order 42");
    patiently(async {
        while client.has_queue("waiting").await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
    .await;
    assert_not_early(restarted_at, 2000);
}
