//! Frames and methods: whatever is read can be written, and then reads the same.

#![no_main]

use duemq_wire::{ContentHeader, Frame, Method};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(Some(frame)) = Frame::parse(bytes, 4096) {
        let mut written = Vec::new();
        frame.write(&mut written);
        assert_eq!(written, bytes[..frame.wire_len()]);
    }
    let _ = ContentHeader::parse(bytes).map_err(|error| error.to_string());
    if let Ok(method) = Method::decode(bytes).map_err(|error| error.to_string()) {
        let mut written = Vec::new();
        method.write_frame(1, &mut written);
        assert_eq!(Method::decode(Frame::parse(&written, 0).unwrap().unwrap().payload).unwrap(), method);
    }
});
