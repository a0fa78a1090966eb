//! Nodes that must not take part are told why.

use std::fs;

use crate::eventually;
use crate::nodes::{AMQP, Nodes, THREE};
use crate::traffic::connect;

async fn assert_refused(nodes: &mut Nodes, machine: u8, words: &str) {
    assert_eq!(nodes.exit(machine).await.code(), Some(1));
    let log = nodes.log(machine);
    assert!(log.lines().last().unwrap().contains(words), "{log}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_secret_is_named_and_keeps_the_node_out() {
    let mut nodes = Nodes::new().await;
    nodes.give_secret(3, "a secret that only the third node was given");
    THREE.into_iter().for_each(|node| nodes.start(node));
    for node in [1, 3] {
        nodes.unhealthy(node, "another cluster secret").await;
        assert!(nodes.log(node).contains("another cluster secret"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_id_or_a_folder_that_does_not_belong_ends_the_start() {
    let mut nodes = Nodes::three().await;
    nodes.start_as(4, 2, &THREE);
    assert_refused(&mut nodes, 4, "node 2 runs at").await;

    nodes.terminate(3).await;
    nodes.spawn(3, &[]);
    assert_refused(&mut nodes, 3, "belongs to node 3 of cluster").await;
    nodes.start_as(3, 1, &THREE);
    assert_refused(&mut nodes, 3, "belongs to node 3, and --node-id is 1").await;

    fs::remove_dir_all(nodes.folder(3)).unwrap();
    nodes.spawn(3, &[]);
    eventually("it serves alone", async || connect(nodes.address(3, AMQP)).await.ok()).await;
    nodes.terminate(3).await;
    nodes.start(3);
    assert_refused(&mut nodes, 3, "has a single node's data").await;

    nodes.start_as(3, 3, &[3]);
    nodes.settled(&[3]).await;
    nodes.terminate(3).await;
    nodes.start(3);
    assert_refused(&mut nodes, 3, "from another cluster").await;
}
