//! The fuzz targets on seeded random bytes, and inputs that once found a fault.

use std::panic::catch_unwind;

use duemq_sim::fuzzing::{damaged_message, session, stored_files, stored_records};
use fastrand::Rng;

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[test]
fn no_order_of_methods_panics_the_broker_or_leaves_anything_behind() {
    for seed in 0..150 {
        assert!(catch_unwind(|| _ = session(&noise(seed, 8000))).is_ok(), "seed {seed} failed");
    }
}

#[test]
fn whatever_is_read_as_an_amqp_1_0_message_comes_out_as_one() {
    for seed in 0..5000 {
        assert!(catch_unwind(|| damaged_message(&noise(seed, 26))).is_ok(), "seed {seed} failed");
    }
}

#[test]
fn wrong_data_behind_right_checksums_ends_in_an_answer_or_a_stop() {
    for target in [stored_records, stored_files] {
        assert!(target(&[]), "the unchanged folder is served");
        let served = (0..150).filter(|seed| target(&noise(*seed, 6))).count();
        assert!((10..140).contains(&served), "{served} were served, so the changes miss or never get past a checksum");
    }
}
