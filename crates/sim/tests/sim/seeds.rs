//! The quick set of seeds, and proof that its checks can fail.

use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use duemq_sim::{Options, Sabotage, Syncs, Totals, simulate};

fn run(seeds: Range<u64>) -> Totals {
    let mut totals = Totals::default();
    seeds
        .for_each(|seed| simulate(seed, Options::default(), &mut totals).unwrap_or_else(|failure| panic!("{failure}")));
    totals
}

#[test]
fn the_broker_agrees_with_the_model_its_replicas_and_a_salvage_through_crashes() {
    let totals = run(0..80);
    let Totals { crashes, writes_without_room, checkpoints, merges, deliveries, dead_letters, releases, .. } = totals;
    let counts = [crashes, writes_without_room, checkpoints, merges, deliveries, dead_letters, releases];
    assert!(counts.iter().all(|count| *count > 1000), "the workload has gone quiet: {totals:?}");
    assert!(totals.crashes_in_recovery > 100 && totals.cut_short < 30, "{totals:?}");
    assert!(totals.link_deliveries > 200, "AMQP 1.0 has gone quiet: {totals:?}");
    let Totals { replica_crashes, promotions, reloads, digests, salvages, cold_reads, shared_deliveries, .. } = totals;
    let counts = [replica_crashes, promotions, reloads, digests, salvages, cold_reads, shared_deliveries];
    assert!(counts.iter().all(|count| *count > 200), "the workload has gone quiet: {totals:?}");
    let counts = [totals.paced_deliveries, totals.jittered, totals.ends_by_date];
    assert!(counts.iter().all(|count| *count > 20), "the workload has gone quiet: {totals:?}");
}

#[test]
fn so_it_does_with_seeds_that_nobody_has_tried() {
    let first = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as u64;
    run(first..first + 8);
}

#[test]
fn a_seed_always_gives_the_same_run() {
    assert_eq!(run(80..84), run(80..84));
}

#[track_caller]
fn assert_caught(sabotage: Sabotage, complaint: &str) {
    let options = Options { sabotage: Some(sabotage), trace: false };
    let mut failures = (0..400).filter_map(|seed| simulate(seed, options, &mut Totals::default()).err());
    assert!(failures.any(|failure| failure.message.contains(complaint)), "no seed said: {complaint}");
}

#[test]
fn a_disk_that_ignores_syncs_of_the_log_is_caught() {
    assert_caught(Sabotage::Ignore(Syncs::Log), "was committed, and the log ends with");
}

#[test]
fn a_disk_that_ignores_syncs_of_runs_is_caught() {
    assert_caught(Sabotage::Ignore(Syncs::Run), ".run is damaged");
}

#[test]
fn a_disk_that_ignores_syncs_of_the_manifest_is_caught() {
    assert_caught(Sabotage::Ignore(Syncs::Manifest), "manifest is damaged");
}

#[test]
fn a_disk_that_ignores_syncs_of_the_folder_is_caught() {
    assert_caught(Sabotage::Ignore(Syncs::Folder), "it is missing");
}

#[test]
fn moves_that_never_reach_the_log_are_caught() {
    assert_caught(Sabotage::DropRecords, "dead letters pending in");
}

#[test]
fn moves_of_which_only_a_part_reaches_the_log_are_caught() {
    assert_caught(Sabotage::SplitRecords, "dead letters pending in");
}

#[test]
fn a_rate_that_is_exceeded_is_caught() {
    assert_caught(Sabotage::DoubleRates, "dead letters pending in");
}

#[test]
fn an_occurrence_after_the_end_of_its_repeat_is_caught() {
    assert_caught(Sabotage::ExtendRepeats, "held messages and bindings of");
}

#[test]
fn jitter_that_makes_a_message_earlier_is_caught() {
    assert_caught(Sabotage::ShortenJittered, "the jitter of message");
}
