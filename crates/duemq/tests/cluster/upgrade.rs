//! A cluster of the first release meets this build.

use crate::eventually;
use crate::nodes::{Nodes, THREE};

const ADVICE: &str = "all nodes must be stopped for this one upgrade";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a binary of the first release, named by FIRST_DUEMQ"]
async fn a_rolling_upgrade_is_refused_on_both_sides_and_one_with_all_nodes_stopped_works() {
    let first = std::env::var("FIRST_DUEMQ").expect("FIRST_DUEMQ names a binary of the first release");
    let mut nodes = Nodes::new().await;
    nodes.other_builds = THREE.map(|node| (node, first.clone())).into();
    THREE.into_iter().for_each(|node| nodes.start(node));
    nodes.settled(&THREE).await;
    assert_eq!(nodes.http(3, "PUT", "/api/queues/%2F/kept", r#"{"durable": true}"#).await.unwrap().0, 201);
    eventually("node 3 knows the users", async || nodes.status(3).await).await;

    nodes.terminate(3).await;
    nodes.other_builds.clear();
    nodes.start(3);
    for (asked, peer, words) in [(3, 1, "it has cluster protocol 1"), (1, 3, "this node has cluster protocol 1")] {
        eventually("the status names the versions", async || {
            let status = nodes.status(asked).await?;
            let problem = status["nodes"].as_array()?.iter().find(|node| node["id"] == peer)?["problem"].as_str()?;
            (problem.contains(words) && problem.contains(ADVICE)).then_some(())
        })
        .await;
        assert!(nodes.log(asked).contains(ADVICE));
    }

    for node in [1, 2] {
        nodes.terminate(node).await;
    }
    [1, 2].into_iter().for_each(|node| nodes.start(node));
    nodes.settled(&THREE).await;
    assert_eq!(nodes.http(3, "GET", "/api/queues/%2F/kept", "").await.unwrap().0, 200);
}
