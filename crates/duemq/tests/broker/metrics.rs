//! Figures of the whole broker, which only a test that has one to itself can know.

use std::io::{Read, Write};

use crate::client::{Client, persistent};
use crate::process::Broker;

fn scrape(broker: &Broker) -> String {
    let (mut stream, mut text) = (std::net::TcpStream::connect(broker.listener("http")).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut text).unwrap();
    text
}

#[tokio::test(flavor = "multi_thread")]
async fn publishers_and_body_sizes_are_counted() {
    let broker = Broker::start();
    let (client, _idle) = (Client::connect(&broker).await, Client::connect(&broker).await);
    client.plain_queue("orders").await;
    for size in [100, 101, 5000] {
        client.publish("", "orders", &"x".repeat(size), persistent()).await;
    }
    let text = scrape(&broker);
    for line in [
        "rabbitmq_global_publishers 1",
        r#"rabbitmq_global_messages_received_confirm_total{protocol="amqp091"} 3"#,
        r#"rabbitmq_message_size_bytes_sum{protocol="amqp091"} 5201.0"#,
        r#"rabbitmq_message_size_bytes_bucket{le="100.0",protocol="amqp091"} 1"#,
        r#"rabbitmq_message_size_bytes_bucket{le="1000.0",protocol="amqp091"} 2"#,
    ] {
        assert!(text.lines().any(|it| it == line), "{line} is not in {text}");
    }
    broker.ctl("close_all_connections why").ok();
    assert!(scrape(&broker).contains("rabbitmq_global_publishers 0"));
}
