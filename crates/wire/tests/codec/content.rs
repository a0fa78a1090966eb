//! Properties, content headers and body frames.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame};
use amq_protocol::protocol::BasicProperties;
use duemq_wire::{ContentHeader, Frame, FrameKind, Properties, write_content};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::reference::{any_table, encode, our_table};
use crate::seeded;

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_set_of_properties_agrees_with_an_independent_codec(present: [bool; 14], table in any_table(), time: u64) {
        let headers = our_table(&table);
        let (mut ours, mut theirs) = (Properties::default(), BasicProperties::default());
        let mut present = present.into_iter();
        macro_rules! maybe {
            ($field:ident, $with:ident) => {
                maybe!($field, $with, stringify!($field).as_bytes(), stringify!($field).into())
            };
            ($field:ident, $with:ident, $ours:expr, $theirs:expr) => {
                if present.next().unwrap() {
                    (ours.$field, theirs) = (Some($ours), theirs.$with($theirs));
                }
            };
        }
        maybe!(content_type, with_content_type);
        maybe!(content_encoding, with_content_encoding);
        maybe!(headers, with_headers, headers.as_table(), table);
        maybe!(delivery_mode, with_delivery_mode, 2, 2);
        maybe!(priority, with_priority, 9, 9);
        maybe!(correlation_id, with_correlation_id);
        maybe!(reply_to, with_reply_to);
        maybe!(expiration, with_expiration);
        maybe!(message_id, with_message_id);
        maybe!(timestamp, with_timestamp, time, time);
        maybe!(kind, with_type);
        maybe!(user_id, with_user_id);
        maybe!(app_id, with_app_id);
        maybe!(cluster_id, with_cluster_id);

        let header = encode(&AMQPFrame::Header(3, AMQPContentHeader { class_id: 60, body_size: 2, properties: theirs }));
        let (mut raw, mut written) = (Vec::new(), Vec::new());
        ours.write(&mut raw);
        write_content(&mut written, 3, &raw, b"hi", 4_096);
        prop_assert_eq!(written, [header.clone(), encode(&AMQPFrame::Body(3, b"hi".to_vec()))].concat());

        let parsed = ContentHeader::parse(Frame::parse(&header, 0)?.unwrap().payload)?;
        prop_assert_eq!((parsed.body_size, Properties::parse(parsed.properties)?), (2, ours));
    }

    #[test]
    fn a_body_is_split_into_as_few_frames_as_fit(body in vec(any::<u8>(), 0..200), frame_max in 22..80_u32) {
        let mut out = Vec::new();
        write_content(&mut out, 1, &[0, 0], &body, frame_max);
        let (mut rest, mut pieces) = (&out[..], Vec::new());
        while let Some(frame) = Frame::parse(rest, frame_max)? {
            prop_assert!(frame.wire_len() <= frame_max as usize);
            pieces.extend((frame.kind == FrameKind::Body).then_some(frame.payload));
            rest = &rest[frame.wire_len()..];
        }
        prop_assert_eq!((rest.len(), pieces.len()), (0, body.len().div_ceil(frame_max as usize - 8)));
        prop_assert_eq!(pieces.concat(), body);
    }
}

#[test]
fn an_empty_body_has_no_body_frame() {
    let mut out = Vec::new();
    write_content(&mut out, 1, &[0, 0], b"", 0);
    assert_eq!(Frame::parse(&out, 0).unwrap().unwrap().wire_len(), out.len());
}
