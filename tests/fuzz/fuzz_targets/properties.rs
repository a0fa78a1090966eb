//! Message properties: valid ones are written back byte for byte.

#![no_main]

use duemq_wire::Properties;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(properties) = Properties::parse(bytes).map_err(|error| error.to_string()) {
        let mut written = Vec::new();
        properties.write(&mut written);
        assert_eq!(written, bytes);
    }
});
