//! SIGTERM: clients are told, and nothing is lost or repeated.

use futures_lite::StreamExt;
use lapin::Event;

use crate::client::{
    Client, Lifetime, acknowledge, assert_not_early, body, number, patiently, persistent, reply_code, table,
    with_headers,
};
use crate::process::Broker;

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_closes_every_connection_with_320() {
    let broker = Broker::start();
    let (idle, consuming) = (Client::connect(&broker).await, Client::connect(&broker).await);
    consuming.plain_queue("work").await;
    let _inbox = consuming.consume("work").await;
    let listeners = [&idle, &consuming].map(|client| Box::pin(client.connection.events_listener()));

    broker.terminate();

    for mut events in listeners {
        let error = events.find_map(|event| if let Event::Error(error) = event { Some(error) } else { None });
        let error = patiently(error).await.expect("the connection ended without an error");
        assert_eq!(reply_code(&error), Some(320), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_does_not_wait_for_ever_on_a_client_that_says_nothing() {
    let broker = Broker::start();
    let _silent = std::net::TcpStream::connect(broker.address).unwrap();
    // Connections are accepted in order, so the broker has the silent one by the time this one is open.
    let _client = Client::connect(&broker).await;

    broker.terminate();
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_keeps_acknowledgements_messages_and_deadlines() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.plain_queue("work").await;
    client.queue_forwarding_to("waiting", "expired", table([("x-message-ttl", number(1500))])).await;
    client.delayed_exchange_to("later", "due", Lifetime::Durable).await;
    let expiring = client.publish("", "waiting", "expired", persistent()).await;
    let delayed = client.publish("later", "due", "due", with_headers([("x-delay", number(2500))])).await;
    for body in ["acknowledged", "unacknowledged", "ready"] {
        client.publish("", "work", body, persistent()).await;
    }
    acknowledge(&client.get("work").await.unwrap()).await;
    // This round trip also shows that the broker has read the acknowledgement.
    assert_eq!(body(&client.get("work").await.unwrap()), "unacknowledged");

    let broker = broker.terminate().restart();

    let client = Client::connect(&broker).await;
    let again = client.get("work").await.unwrap();
    assert_eq!((body(&again), again.redelivered), ("unacknowledged", true));
    assert_eq!(client.drain("work").await, ["ready"]);
    for (queue, sent_at, wait) in [("expired", expiring, 1500), ("due", delayed, 2500)] {
        assert_eq!(body(&client.consume(queue).await.take().await), queue);
        assert_not_early(sent_at, wait);
    }
}
