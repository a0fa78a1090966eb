//! What becomes of a node's data: it is backed up, put back to an older copy, or all that is left.

use crate::eventually;
use crate::nodes::{Nodes, THREE};
use crate::queue::Queue;
use crate::relay::Cut;

#[tokio::test(flavor = "multi_thread")]
async fn the_survivor_of_a_lost_majority_leaves_with_all_that_it_has_stored() {
    let mut nodes = Nodes::three().await;
    let [leader, survivor, other] = nodes.roles().await;
    nodes.kill(other).await;
    Queue::at(&nodes, leader).await.fill(100, b"confirmed").await;
    assert!(nodes.run("leave-cluster", survivor, &[]).await.unwrap_err().contains("in use"));
    nodes.kill(survivor).await;
    nodes.kill(leader).await;

    assert!(nodes.run("leave-cluster", survivor, &[]).await.unwrap().contains("It cannot know"));
    assert!(nodes.run("leave-cluster", survivor, &[]).await.unwrap_err().contains("not the folder of a cluster"));
    nodes.spawn(survivor, &[]);
    assert_eq!(Queue::at(&nodes, survivor).await.depth, 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_on_a_lagging_follower_has_all_that_was_confirmed_or_fails() {
    let mut nodes = Nodes::three().await;
    let [leader, follower, _] = nodes.roles().await;
    let queue = Queue::at(&nodes, leader).await;
    nodes.cut(follower, |it, other| [Cut::Bytes(it, other), Cut::Bytes(other, it)]);
    queue.fill(100, b"confirmed").await;
    let folder = nodes.folder(4).display().to_string();
    let refusal = nodes.run("ctl", follower, &["backup", &folder]).await.unwrap_err();
    assert!(refusal.contains("could lack confirmed messages"), "{refusal}");

    nodes.heal();
    eventually("the backup is taken", async || nodes.ctl(follower, &["backup", &folder]).await).await;
    nodes.spawn(4, &[]);
    assert_eq!(Queue::at(&nodes, 4).await.depth, 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_on_an_older_folder_elects_nobody_who_lacks_confirmed_messages_and_catches_up() {
    let mut nodes = Nodes::three().await;
    let [leader, restored, lagging] = nodes.roles().await;
    nodes.copy_folder(restored);
    let roll_back = async |nodes: &mut Nodes| {
        nodes.kill(restored).await;
        nodes.start_on_copy(restored);
    };
    Queue::at(&nodes, leader).await.fill(50, b"first").await;
    nodes.dispensable(lagging).await;
    roll_back(&mut nodes).await;
    nodes.dispensable(lagging).await;

    // The lagging node can ask the others how they are, but gets no entries.
    nodes.cut(lagging, |it, other| [Cut::Calls(other, it)]);
    Queue::at(&nodes, leader).await.fill(50, b"second").await;
    let applied = async |asked| nodes.status(asked).await?["nodes"][usize::from(leader) - 1]["applied"].as_u64();
    let confirmed = eventually("the leader answers", async || applied(leader).await).await;
    eventually("the lagging node has heard", async || applied(lagging).await.filter(|it| *it >= confirmed)).await;
    nodes.kill(leader).await;
    roll_back(&mut nodes).await;
    // What the relay holds back of the leader's calls must never arrive.
    let gone = nodes.address(leader, 0).ip();
    nodes.cut(lagging, |it, _| [Cut::Calls(gone, it)]);
    nodes.unhealthy(restored, "lack confirmed data").await;
    tokio::time::sleep(std::time::Duration::from_millis(2 * nodes.election_timeout_ms)).await;
    nodes.unhealthy(lagging, "lack confirmed data").await;

    nodes.start(leader);
    nodes.heal();
    nodes.settled(&THREE).await;
    assert_eq!(Queue::at(&nodes, restored).await.depth, 100);
}
