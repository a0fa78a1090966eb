//! Faults drawn from a seed, one after the other, under checked traffic.
//!
//! `FAULTS` says how many, and `SEED` which. With the path of libfaketime in `FAKETIME_LIBRARY`, the system clock of
//! one node is 5 s ahead and that of another 3 s behind. With `OUTAGE_LIMIT_MS`, both sound nodes must confirm
//! within that time after each fault, and the nodes have the default election timeout.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use tokio::time::sleep;

use crate::faults::{DEFECTS, FAULTS, Fault, strike};
use crate::nodes::{Nodes, THREE};
use crate::tampering;
use crate::traffic::Traffic;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect(name))
}

fn skew_clocks(nodes: &mut Nodes, library: &str) {
    for (node, offset) in [(3, "+5"), (2, "-3")] {
        let variables = [("LD_PRELOAD", library), ("FAKETIME", offset), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")];
        nodes.environment.extend(variables.map(|(name, value)| (node, name, value.into())));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn promises_hold_and_service_returns_through_random_faults() {
    let (seed, limit) = (setting("SEED").unwrap_or(1), setting("OUTAGE_LIMIT_MS").map(Duration::from_millis));
    let mut nodes = Nodes::new().await;
    if limit.is_some() {
        nodes.election_timeout_ms = 600;
    }
    std::env::var("FAKETIME_LIBRARY").into_iter().for_each(|library| skew_clocks(&mut nodes, &library));
    let mut nodes = nodes.with_three().await;
    let traffic = Traffic::start(&nodes, &THREE).await;
    let mut faults = [&FAULTS[..], &[Fault::LoseFolder, Fault::RollBack, Fault::Remove, Fault::HandOver]].concat();
    faults.extend(DEFECTS.into_iter().filter(|_| tampering::is_possible()));
    let mut longest = Duration::ZERO;
    for round in 0..setting("FAULTS").unwrap_or(3) {
        let draw = |what: &str, below: usize| {
            let mut hasher = DefaultHasher::new();
            (seed, round, what).hash(&mut hasher);
            hasher.finish() as usize % below
        };
        // Every other victim is the leader.
        let place = draw("victim", 4).saturating_sub(1);
        let victim = nodes.roles().await[place];
        nodes.dispensable(victim).await;
        sleep(Duration::from_millis(draw("pause", 500) as u64)).await;
        let fault = faults[draw("fault", faults.len())];
        print!(
            "seed {seed}, round {round}: {fault:?} of {} {victim}: ",
            if place == 0 { "leader" } else { "follower" }
        );
        let outage = strike(&mut nodes, &traffic, victim, fault).await;
        println!("{outage:?}");
        longest = longest.max(outage);
    }
    traffic.check().await;
    assert!(limit.is_none_or(|limit| longest < limit), "the longest outage took {longest:?}");
}
