//! Whole AMQP sessions against the broker.

#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    duemq_sim::fuzzing::session(script);
});
