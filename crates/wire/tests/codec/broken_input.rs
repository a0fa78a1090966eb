//! Bytes that are cut short, too long or simply wrong get an error that names the cause, and never a panic.

use duemq_wire::{
    ContentHeader, FieldError, Frame, FrameKind, HEARTBEAT, Method, Properties, ReplyCode, Table, Value, WireError,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::reference::{any_table, our_table};
use crate::seeded;

/// Whatever a parser accepts must also be safe to walk, and must mean the same when written and read again.
fn parse_as_everything(bytes: &[u8]) {
    let mut out = Vec::new();
    if let Ok(Some(frame)) = Frame::parse(bytes, 0) {
        frame.write(&mut out);
        assert!(bytes.starts_with(&out));
    }
    if let Ok(method) = Method::decode(bytes) {
        out.clear();
        method.write_frame(1, &mut out);
        assert_eq!(Method::decode(Frame::parse(&out, 0).unwrap().unwrap().payload), Ok(method));
    }
    if let Ok(properties) = Properties::parse(bytes) {
        out.clear();
        properties.write(&mut out);
        assert_eq!(out, bytes);
    }
    if let Ok(header) = ContentHeader::parse(bytes) {
        assert!(bytes.ends_with(header.properties));
    }
    if let Ok(table) = Table::parse(bytes) {
        assert!(!Value::Table(table).to_string().contains(char::is_control));
    }
}

proptest! {
    #![proptest_config(seeded(1_000))]

    #[test]
    fn arbitrary_bytes_never_panic(bytes in vec(prop_oneof![any::<u8>(), 0..4_u8, Just(60), Just(b'F')], 0..40)) {
        parse_as_everything(&bytes);
    }

    #[test]
    fn valid_input_with_one_byte_changed_never_panics(table in any_table(), place: Index, byte: u8) {
        let table = our_table(&table);
        let arguments = table.as_table();
        let (mut frame, mut properties) = (Vec::new(), Vec::new());
        Method::QueueUnbind { queue: b"q", exchange: b"x", routing_key: b"", arguments }.write_frame(1, &mut frame);
        Properties { headers: Some(arguments), priority: Some(1), ..Properties::default() }.write(&mut properties);
        let payload = Frame::parse(&frame, 0)?.unwrap().payload.to_vec();
        for mut bytes in [frame, payload, properties, arguments.as_bytes().to_vec()] {
            if !bytes.is_empty() {
                *place.get_mut(&mut bytes) = byte;
            }
            parse_as_everything(&bytes);
        }
    }
}

#[test]
fn a_frame_is_incomplete_until_its_last_byte() {
    for cut in 0..HEARTBEAT.len() {
        assert_eq!(Frame::parse(&HEARTBEAT[..cut], 4_096), Ok(None));
    }
    assert_eq!(
        Frame::parse(&HEARTBEAT, 4_096),
        Ok(Some(Frame { kind: FrameKind::Heartbeat, channel: 0, payload: &[] }))
    );
}

#[test]
fn a_frame_that_is_too_large_is_refused_from_its_head() {
    assert_eq!(Frame::parse(&[3, 0, 1, 0, 0, 16, 0], 4_096), Ok(None));
    let too_large = WireError::FrameTooLarge { size: 4_097, frame_max: 4_096 };
    assert_eq!(Frame::parse(&[3, 0, 1, 0, 0, 16, 1], 4_096), Err(too_large));
}

#[test]
fn each_fault_has_its_own_error() {
    assert_eq!(Frame::parse(b"GET / HTTP/1.1", 0), Err(WireError::UnknownFrameKind(b'G')));
    assert_eq!(Frame::parse(&[8, 0, 0, 0, 0, 0, 0, 0], 0), Err(WireError::BadFrameEnd(0)));
    assert_eq!(Method::decode(&[0, 60, 0, 99]), Err(WireError::UnknownMethod { class: 60, method: 99 }));
    assert_eq!(Method::decode(&[0, 60, 0, 80, 0]), Err(FieldError::Truncated("basic.ack").into()));
    assert_eq!(Method::decode(&[0, 90, 0, 10, 0]), Err(FieldError::TrailingBytes("tx.select").into()));
    assert_eq!(ContentHeader::parse(&[0; 14]), Err(WireError::BadContentClass(0)));
    assert_eq!(Properties::parse(&[0, 1]), Err(FieldError::UnknownProperties(1)));
    assert_eq!(Table::parse(b"\x01aF\0\0\0\x02\0?"), Err(FieldError::UnknownFieldType(b'?')));
}

#[test]
fn only_hard_errors_close_the_connection() {
    use ReplyCode::*;
    assert!([ConnectionForced, InvalidPath, FrameError, NotAllowed].into_iter().all(ReplyCode::closes_connection));
    assert!(![Success, NoRoute, AccessRefused, PreconditionFailed].into_iter().any(ReplyCode::closes_connection));
}
