//! A broker that cannot start says why and ends with a failure.

use std::net::TcpListener;
use std::path::Path;

use tempfile::TempDir;

use crate::client::{Client, persistent};
use crate::process::{ANY_PORT, Broker, Process};

/// Starts a broker that must give up, with a message that names `culprit` and says that it is in use.
fn assert_refuses_to_start(folder: &Path, amqp_listen: &str, http_listen: &str, culprit: &str) {
    let mut process = Process::spawn(folder, amqp_listen, http_listen);
    assert_eq!(process.wait_until_ready(), None, "the broker started");
    let status = process.wait_for_exit();
    assert!(status.code().is_some_and(|code| code != 0), "the broker ended with {status}");
    let log = process.log();
    assert!(log.contains(culprit) && log.contains("in use"), "the log does not say that {culprit} is in use");
    assert!(!log.contains("panicked"), "the broker panicked");
}

#[test]
fn a_taken_port_is_named() {
    let (folder, listener) = (TempDir::new().unwrap(), TcpListener::bind(ANY_PORT).unwrap());
    let taken = listener.local_addr().unwrap().to_string();
    assert_refuses_to_start(folder.path(), &taken, ANY_PORT, &taken);
    assert_refuses_to_start(folder.path(), ANY_PORT, &taken, &taken);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_data_folder_in_use_is_named_and_left_unharmed() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.plain_queue("orders").await;
    client.publish("", "orders", "before", persistent()).await;

    let folder = broker.folder.path();
    assert_refuses_to_start(folder, ANY_PORT, ANY_PORT, folder.to_str().unwrap());

    client.publish("", "orders", "after", persistent()).await;
    let broker = broker.kill().restart();
    assert_eq!(Client::connect(&broker).await.drain("orders").await, ["before", "after"]);
}
