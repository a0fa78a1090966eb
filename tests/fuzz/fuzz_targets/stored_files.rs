//! The manifest and runs, past their checksums. A panic is how the broker stops, so it is no finding here.

#![no_main]

libfuzzer_sys::fuzz_target!(init: std::panic::set_hook(Box::new(|_| ())), |script: &[u8]| {
    duemq_sim::fuzzing::stored_files(script);
});
