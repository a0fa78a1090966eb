//! Clients of followers, and nodes that join, leave and lose their disks.

use std::fs;

use crate::eventually;
use crate::nodes::{AMQP, Nodes, THREE};
use crate::traffic::{Traffic, connect};

/// Asks again while the node has no leader, which a busy machine can cause at any time.
async fn request(nodes: &Nodes, machine: u8, method: &str, path: &str, body: &str) -> (u16, serde_json::Value) {
    eventually(path, async || nodes.http(machine, method, path, body).await.filter(|(code, _)| *code != 503)).await
}

async fn make_leader(nodes: &Nodes, node: u8) {
    let hand_over = async || {
        nodes.ctl(node, &["transfer_leadership", &node.to_string()]).await?;
        nodes.leader_seen_by(node).await.filter(|leader| *leader == node)
    };
    eventually("the lead is handed over", hand_over).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_passes_clients_on_with_their_true_address() {
    let nodes = Nodes::three().await;
    let follower = nodes.settled(&THREE).await % 3 + 1;
    assert_eq!(request(&nodes, follower, "PUT", "/api/queues/%2F/made", "{}").await.0 / 100, 2);
    assert_eq!(request(&nodes, follower % 3 + 1, "GET", "/api/queues/%2F/made", "").await.1["name"], "made");
    let listed = eventually("a connection is listed", async || {
        let _client = connect(nodes.address(follower, AMQP)).await.ok()?;
        request(&nodes, follower, "GET", "/api/connections", "").await.1.get(0).cloned()
    });
    let listed = listed.await;
    assert_eq!(listed["peer_host"], "127.0.0.1");
    assert_eq!(listed["host"], nodes.address(follower, 0).ip().to_string());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_shows_roles_and_lag_itself() {
    let mut nodes = Nodes::three().await;
    let leader = nodes.settled(&THREE).await;
    let follower = leader % 3 + 1;
    let line = format!("Node {follower}: follower, {}, 0 entries behind", nodes.peer_address(follower));
    eventually(&line, async || nodes.ctl(follower, &["cluster_status"]).await.filter(|it| it.contains(&line))).await;
    let metrics = async |nodes: &Nodes, line: String| {
        let look = async || nodes.http_text(follower, "GET", "/metrics", "").await.filter(|it| it.1.contains(&line));
        eventually(&line, look).await;
    };
    metrics(&nodes, format!("duemq_cluster_node_lag_entries{{node=\"{follower}\",role=\"follower\"}} 0")).await;
    nodes.kill(leader).await;
    nodes.kill(follower % 3 + 1).await;
    metrics(&nodes, "duemq_cluster_serving 0".into()).await;
    assert!(nodes.ctl(follower, &["cluster_status"]).await.unwrap().contains("Not serving"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_list_of_nodes_says_which_members_run() {
    let mut nodes = Nodes::three().await;
    eventually("all run", async || nodes.ctl(1, &["await_online_nodes", "3", "-t", "1"]).await).await;
    nodes.kill(3).await;
    let is_down = async || {
        Some(request(&nodes, 1, "GET", "/api/nodes/duemq@node3", "").await.1).filter(|it| it["running"] == false)
    };
    eventually("node 3 is down", is_down).await;
    let listed = request(&nodes, 2, "GET", "/api/nodes?sort=name&columns=name", "").await.1;
    assert_eq!(listed, serde_json::json!(THREE.map(|node| serde_json::json!({"name": format!("duemq@node{node}")}))));
    assert_eq!(nodes.ctl(1, &["await_online_nodes", "3", "-t", "1"]).await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_single_node_grows_into_a_cluster_with_its_data() {
    let mut nodes = Nodes::new().await;
    nodes.spawn(2, &[]);
    eventually("it serves", async || connect(nodes.address(2, AMQP)).await.ok()).await;
    let traffic = Traffic::start(&nodes, &THREE.map(|node| node % 3 + 1)).await;
    nodes.kill(2).await;
    THREE.into_iter().for_each(|node| nodes.start(node));
    nodes.settled(&THREE).await;
    nodes.kill(2).await;
    traffic.flows().await;
    fs::remove_dir_all(nodes.folder(2)).unwrap();
    nodes.start(2);
    nodes.settled(&THREE).await;
    traffic.check().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_with_an_empty_disk_cannot_elect_one_that_lacks_confirmed_messages() {
    let mut nodes = Nodes::three().await;
    let traffic = Traffic::start(&nodes, &THREE).await;
    nodes.kill(3).await;
    traffic.flows().await;
    // Only nodes 1 and 2 have the latest messages, and now 2 forgets them.
    nodes.kill(1).await;
    nodes.kill(2).await;
    fs::remove_dir_all(nodes.folder(2)).unwrap();
    nodes.start(2);
    nodes.start(3);
    let since = std::time::Instant::now();
    nodes.unhealthy(3, "node 2 has lost its data folder").await;
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    assert!(!traffic.has_confirm_since(since));
    nodes.start(1);
    nodes.settled(&THREE).await;
    make_leader(&nodes, 2).await;
    traffic.check().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_are_added_removed_and_replaced_under_traffic() {
    let mut nodes = Nodes::three().await;
    let traffic = Traffic::start(&nodes, &[1, 2, 3, 4]).await;
    let add = async |nodes: &Nodes, id: u8, machine| {
        let added = async || nodes.ctl(1, &["add_node", &id.to_string(), &nodes.peer_address(machine)]).await;
        eventually("the node is added", added).await;
    };
    nodes.start_as(4, 4, &[1, 2, 3, 4]);
    nodes.unhealthy(4, "add_node").await;
    add(&nodes, 4, 4).await;
    nodes.settled(&[1, 2, 3, 4]).await;
    make_leader(&nodes, 4).await;
    eventually("the node is removed", async || nodes.ctl(1, &["remove_node", "4"]).await).await;
    nodes.settled(&THREE).await;
    nodes.unhealthy(4, "removed").await;

    // Machine 4 takes the place of node 3.
    nodes.kill(4).await;
    nodes.kill(3).await;
    fs::remove_dir_all(nodes.folder(4)).unwrap();
    nodes.start_as(4, 3, &THREE);
    add(&nodes, 3, 4).await;
    nodes.settled(&[1, 2, 4]).await;
    nodes.kill(2).await;
    traffic.check().await;
}
