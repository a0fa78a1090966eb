//! The client's side of the handshake.

use duemq_wire::{ClientHandshake, ClientLogin, Frame, Method, PROTOCOL_HEADER, Table, Tuning};

const START: Method = Method::ConnectionStart {
    version_major: 0,
    version_minor: 9,
    server_properties: Table::EMPTY,
    mechanisms: b"PLAIN",
    locales: b"en_US",
};

fn login(tuning: Tuning) -> ClientLogin<'static> {
    ClientLogin {
        client_properties: Table::EMPTY,
        mechanism: b"PLAIN",
        response: b"\0ann\0secret",
        virtual_host: b"/",
        tuning,
        channel: 7,
    }
}

fn tune(channel_max: u16, frame_max: u32) -> Method<'static> {
    Method::ConnectionTune { channel_max, frame_max, heartbeat: 60 }
}

#[test]
fn each_answer_brings_the_next_request_and_pipelining_sends_the_same() {
    let (mut handshake, mut sent) = (ClientHandshake::new(login(Tuning::default())), Vec::new());
    for answer in [START, tune(0, 0), Method::ConnectionOpenOk, Method::ChannelOpenOk] {
        assert!(!handshake.is_done());
        handshake.write_request(&mut sent);
        assert!(handshake.advance(Method::ConnectionUnblocked).is_none());
        handshake = handshake.advance(answer).unwrap();
    }
    assert!(handshake.is_done());

    let (mut rest, mut requests) = (sent.strip_prefix(&PROTOCOL_HEADER).unwrap(), Vec::new());
    while let Some(frame) = Frame::parse(rest, 0).unwrap() {
        requests.push((frame.channel, Method::decode(frame.payload).unwrap().name()));
        rest = &rest[frame.wire_len()..];
    }
    assert_eq!(
        requests,
        [(0, "connection.start-ok"), (0, "connection.tune-ok"), (0, "connection.open"), (7, "channel.open")]
    );

    let mut pipelined = Vec::new();
    ClientHandshake::write_pipelined(login(Tuning::default()), &mut pipelined);
    assert_eq!(pipelined, sent);
}

#[test]
fn the_lower_limit_counts_and_the_heartbeat_is_the_clients() {
    let wish = Tuning { channel_max: 0, frame_max: 131_072, heartbeat: 5 };
    let started = ClientHandshake::new(login(wish)).advance(START).unwrap();
    assert_eq!(started.tuning(), None);
    for (offered, frame_max) in [(0, 131_072), (1 << 20, 131_072), (8192, 8192), (100, 4096)] {
        let agreed = started.advance(tune(2047, offered)).unwrap().tuning();
        assert_eq!(agreed, Some(Tuning { channel_max: 2047, frame_max, heartbeat: 5 }));
    }
}
