//! The codec against itself, against `amq-protocol` as an independent implementation, and against broken input.

mod broken_input;
mod client;
mod content;
mod methods;
mod reference;
mod tables;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(91), failure_persistence: None, ..Config::default() }
}
