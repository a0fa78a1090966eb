//! AMQP 1.0 messages, and their conversions.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    duemq_sim::fuzzing::message(bytes);
    duemq_sim::fuzzing::damaged_message(bytes);
});
