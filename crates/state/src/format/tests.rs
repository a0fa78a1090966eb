//! Golden bytes. If one of these has to change, data that is stored can no longer be read.

use std::sync::Arc;

use duemq_fields::{TableBuf, Value};
use duemq_pattern::Pattern;
use duemq_store::BatchIndex;
use smallvec::smallvec;

use super::*;
use crate::backlog::DeadLetterCounters;
use crate::definition::*;
use crate::held::{Cancellation, Cancellations, HeldCounters, Member, Names, Pending, Selection, Timer, TimerClock};
use crate::history::{Event, EventKind, Period, Periods};
use crate::message::{Message, Repeat, Schedule, Series, Served};

const QUEUE: QueueId = QueueId(1);
const EXCHANGE: ExchangeId = ExchangeId(2);
const AT: Position = Position(3);
const SIZE: Size = Size { body: 4, stored: 5 };
const KEY: Key = Key::new(6, 300);
const TIMER: Timer = Timer { clock: TimerClock::System, is_paused: false, key: KEY };
const ATTEMPTS: Attempts = Attempts { returns: 7, failures: 8 };
const DEAD: DeliveryState = DeliveryState::DeadLettering { since: Moment(9), reason: DeathReason::DeliveryLimit };

#[track_caller]
fn assert_stored<'a, T: Stored<'a> + std::fmt::Debug>(value: T, bytes: &'a [u8]) {
    assert_eq!(value.encode(), bytes, "{value:?}");
    assert_eq!(format!("{:?}", T::decode(bytes)), format!("{:?}", Some(value)));
}

#[test]
fn a_message_that_is_logged_without_a_copy_has_the_same_bytes() {
    let (from, to) = (
        Source::Unsettled { queue: QUEUE, position: AT },
        smallvec![Target::Held { exchange: EXCHANGE, timer: TIMER, id: None }],
    );
    let (message, mut journal) = (Bytes::from(vec![7; 300]), Journal::new(BatchIndex(1), usize::MAX));
    log_shared(from, &message, &to, &mut journal);
    let record = Record::Move { from, message: Some(message), to };
    journal.demand(journal.latest());
    assert_eq!(journal.poll_batch().unwrap().records(), record.encode());
}

#[test]
fn records_keep_their_bytes() {
    let (queue, exchange, position, size, deadline) = (QUEUE, EXCHANGE, AT, SIZE, Moment(9));
    let to = smallvec![Target::Queue { queue, priority: 2, deadline: Some(deadline), copies: true }];
    let publish = Record::Move { from: Source::Outside, message: Some("m".into()), to };
    assert_stored(publish, &[0, 0, 1, 1, b'm', 1, 3, 1, 2, 1, 9, 1]);
    assert_stored(Record::Take { queue, position, size, deadline }, &[1, 1, 3, 4, 5, 9]);
    assert_stored(Record::SetState { queue, position, state: DEAD, attempts: ATTEMPTS }, &[2, 1, 3, 3, 9, 3, 7, 8]);
    assert_stored(Record::Offer { queue, below: position }, &[3, 1, 3]);
    assert_stored(Record::PurgeQueue { queue }, &[4, 1]);
    assert_stored(Record::PurgeExchange { exchange }, &[5, 2]);
    assert_stored(Record::Clock { clock: StoredClock { latest: deadline, offset_micros: -2 } }, &[8, 9, 3]);
    assert_stored(Record::Secret { secret: [9; 16] }, &[9; 17]);
    assert_stored(Record::DiscardReady { queue }, &[10, 1]);
    assert_stored(Record::Suspect { queue }, &[13, 1]);
    assert_stored(Record::PassExpiry { queue, key: KEY }, &[14, 1, 6, 172, 2]);
    assert_stored(Record::PassTimer { exchange, timer: TIMER }, &[15, 2, 1, 6, 172, 2]);
    assert_stored(Record::SkipIds { last: 7 }, &[16, 7]);
    assert_stored(Record::PauseQueue { queue, is_paused: true }, &[17, 1, 1]);
    assert_stored(Record::Annotate { queue, position, annotations: Bytes::from_static(&[7]) }, &[23, 1, 3, 1, 7]);
    let (from, wrapping) = (Source::Due { exchange, timer: TIMER }, Wrapping { before: "b".into(), after: "a".into() });
    assert_stored(
        Record::Forward { from, wrapping, to: Targets::new() },
        &[24, 6, 2, 1, 6, 172, 2, 1, b'b', 1, b'a', 0],
    );
    assert!(record_at(&Bytes::from_static(&[99, 1]), 0, true).is_err());
}

#[test]
fn the_parts_of_records_keep_their_bytes() {
    let (queue, exchange, position, size, timer) = (QUEUE, EXCHANGE, AT, SIZE, TIMER);
    assert_stored(Source::Head { queue, position, size }, &[1, 1, 3, 4, 5]);
    assert_stored(Source::Expired { queue, position, size, deadline: Moment(9) }, &[2, 1, 3, 4, 5, 9]);
    assert_stored(Source::Picked { queue, position, size }, &[3, 1, 3, 4, 5]);
    assert_stored(Source::Unsettled { queue, position }, &[4, 1, 3]);
    assert_stored(Source::DeadLetters { queue, key: KEY, stored: 5, is_first: true }, &[5, 1, 6, 172, 2, 5, 1]);
    assert_stored(Source::Due { exchange, timer }, &[6, 2, 1, 6, 172, 2]);
    let names = Some(Names { id: KEY, group: None });
    assert_stored(Source::Held { exchange, timer, stored: 5, names }, &[7, 2, 1, 6, 172, 2, 5, 1, 6, 172, 2]);
    assert_stored(Target::DeadLetters { queue, reason: DeathReason::Overflow }, &[1, 1, 2]);
    assert_stored(Target::Held { exchange, timer, id: Some((KEY, 5)) }, &[2, 2, 1, 6, 172, 2, 1, 6, 172, 2, 5]);
    assert_stored(DeliveryState::Requeued, &[1]);
    assert_stored(DeliveryState::BackingOff { until: Moment(9) }, &[2, 9]);
    assert_stored(Pending { timer, stored: 5, routing_key_hash: 7, group: None }, &[1, 6, 172, 2, 5, 7]);
    let repeat = Some(Repeat::Every { period: Span(9) });
    assert_stored(Schedule { id: "i", repeat, ..Schedule::default() }, &[1, b'i', 1, 0, 9]);
    assert_stored(Repeat::Cron { expression: "c", zone: Some("z") }, &[1, 1, b'c', 1, 1, b'z']);
}

#[test]
fn groups_pauses_and_history_keep_their_bytes() {
    let (exchange, timer, group) = (EXCHANGE, Timer { is_paused: true, ..TIMER }, Some(Key::new(8, 9)));
    assert_stored(Some(Names { id: KEY, group }), &[2, 6, 172, 2, 8, 9]);
    assert_stored(Pending { timer, stored: 5, routing_key_hash: 7, group }, &[3, 6, 172, 2, 5, 7, 1, 8, 9]);
    let member = Member { hash: 9, timer, stored: 5, id: Key::new(1, 2), routing_key: b"k" };
    assert_stored(member, &[9, 3, 6, 172, 2, 5, 1, 2, 1, b'k']);
    let series = Series { sent: 2, count: 3.try_into().ok(), until: None, offset: Span(4) };
    assert_stored(
        Schedule { id: "i", repeat: None, group: Some("g"), series },
        &[1, b'i', 0, 1, 1, b'g', 2, 1, 3, 0, 4],
    );

    let id = (Selection { group, delays: (1, 2), dates: (3, 4) }, 5);
    let cancellation = Cancellation { id, at: 6, user: "u".into() };
    let begin = Record::BeginCancellation { exchange, cancellation: cancellation.clone(), count: 7 };
    assert_stored(begin, &[18, 2, 1, 8, 9, 1, 2, 3, 4, 5, 6, 1, b'u', 7]);
    assert_stored(Record::EndCancellation { exchange, id }, &[19, 2, 1, 8, 9, 1, 2, 3, 4, 5]);
    assert_stored(Record::Event { prefix: 3, event: "e".into() }, &[20, 3, 1, b'e']);
    let due = Record::DueEvent { kind: EventKind::Undeliverable, at: 1, due: 2, routing_key: Some("k".into()) };
    assert_stored(due, &[25, 4, 1, 2, 1, 1, b'k']);
    assert_stored(Record::ClosePeriod, &[21]);
    assert_stored(Record::ForgetPeriod, &[22]);
    let event = Event { kind: EventKind::Moved, at: 1, due: 2, user: Some("u"), routing_key: None };
    assert_stored(event, &[3, 1, 2, 1, 1, b'u', 0]);

    let all = [Period { lane: LaneId(1), events: 2, earliest: 3, latest: 4 }].into();
    let history = Image::History(Periods { all, is_open: true, forgotten_until: 5, events: 6 });
    assert_eq!(history.object(), (vec![6].into(), vec![1, 1, 2, 3, 4, 1, 5, 6].into()));
    let counters = HeldCounters {
        next_serial: 1,
        counts: [2, 3, 4, 5],
        stored: [6, 7, 8, 9],
        with_id: 10,
        with_group: 11,
        cancelled: 12,
    };
    let mut cancellations = Cancellations::default();
    cancellations.add(cancellation);
    let (paused, groups) = (Some((LaneId(16), LaneId(17))), Some(LaneId(18)));
    let held =
        HeldImage { paused, groups, cancellations, ..HeldImage::new(counters, LaneId(13), LaneId(14), LaneId(15)) };
    let parts: [&[u8]; 3] = [
        &[1, 2, 3, 6, 7, 10, 13, 14, 15],
        &[4, 5, 8, 9, 11, 12, 1, 16, 17, 1, 18],
        &[1, 1, 8, 9, 1, 2, 3, 4, 5, 6, 1, b'u'],
    ];
    assert_eq!(held.encode(), parts.concat());
    assert_eq!(HeldImage::decode(&parts.concat()).unwrap().encode(), parts.concat());
}

fn definitions() -> [(Definition, &'static str); 9] {
    let (vhost, text, pattern) = (VhostId(5), String::from, |source: &str| Pattern::stored(source.into()));
    let table = || TableBuf::default().with("k", Value::Void);
    let user = User {
        name: text("u"),
        password_hash: text("h"),
        hashing_algorithm: text("a"),
        tags: vec![text("t")],
        limits: [(text("l"), -1)].into(),
    };
    let own_vhost = VhostDefinition {
        id: vhost,
        name: text("v"),
        description: text("d"),
        tags: vec![],
        default_queue_kind: QueueKind::Quorum,
        is_protected_from_deletion: true,
    };
    let parameter =
        Parameter { vhost: Some(vhost), component: text("c"), name: text("n"), json: text("1"), user: None };
    let policy = Policy {
        vhost,
        name: text("p"),
        operator: true,
        pattern: pattern("^"),
        apply_to: ApplyTo::QuorumQueues,
        priority: -1,
        definition: table(),
    };
    let permission =
        Permission { vhost, user: text("u"), configure: pattern("c"), write: pattern("w"), read: pattern("r") };
    let topic =
        TopicPermission { vhost, user: text("u"), exchange: text("e"), write: pattern("w"), read: pattern("r") };
    let (durable, auto_delete) = (true, false);
    let queue = QueueDefinition {
        id: QUEUE,
        vhost,
        name: text("q"),
        kind: QueueKind::Classic,
        durable,
        exclusive: false,
        auto_delete,
        arguments: table(),
        is_paused: true,
    };
    let exchange = ExchangeDefinition {
        id: EXCHANGE,
        vhost,
        name: text("e"),
        kind: ExchangeKind::Topic,
        delayed: true,
        durable,
        auto_delete,
        internal: false,
        arguments: table(),
        was_bound: true,
        is_paused: true,
        resumed: Some(Moment(9)),
    };
    let binding = Binding {
        source: EXCHANGE,
        destination: Destination::Queue(QUEUE),
        routing_key: b"k".into(),
        arguments: table(),
    };
    [
        (
            Definition::User(Arc::new(user)),
            "10 name=0175 password_hash=0168 hashing_algorithm=0161 tags=010174 limits=01016c01",
        ),
        (
            Definition::Vhost(Arc::new(own_vhost)),
            "20 id=05 name=0176 description=0164 tags=00 default_queue_kind=01 is_protected_from_deletion=01",
        ),
        (Definition::Parameter(Arc::new(parameter)), "30 vhost=0105 component=0163 name=016e json=0131 user=00"),
        (
            Definition::Policy(Arc::new(policy)),
            "40 vhost=05 name=0170 operator=01 pattern=015e apply_to=04 priority=01 definition=03016b56",
        ),
        (Definition::Permission(Arc::new(permission)), "50 vhost=05 user=0175 configure=0163 write=0177 read=0172"),
        (Definition::TopicPermission(Arc::new(topic)), "60 vhost=05 user=0175 exchange=0165 write=0177 read=0172"),
        (
            Definition::Queue(Arc::new(queue)),
            "70 id=01 vhost=05 name=0171 kind=00 durable=01 exclusive=00 auto_delete=00 arguments=03016b56 is_paused=01",
        ),
        (
            Definition::Exchange(Arc::new(exchange)),
            "80 id=02 vhost=05 name=0165 kind=02 delayed=01 durable=01 auto_delete=00 internal=00 arguments=03016b56 was_bound=01 is_paused=01 resumed=0109",
        ),
        (Definition::Binding(Arc::new(binding)), "90 source=02 destination=0001 routing_key=016b arguments=03016b56"),
    ]
}

/// From a kind's number, then each field's name and its bytes in hexadecimal.
fn stored_definition(text: &str) -> Vec<u8> {
    let (kind, fields) = text.split_once(' ').unwrap();
    let mut table = TableBuf::default();
    for (name, hex) in fields.split(' ').map(|field| field.split_once('=').unwrap()) {
        let bytes: Vec<_> =
            (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
        table.push(name, Value::Bytes(&bytes));
    }
    (kind.parse::<u8>().unwrap(), table).encode()
}

#[test]
fn definitions_keep_their_fields() {
    for (definition, text) in definitions() {
        assert_stored(definition, &stored_definition(text));
    }
}

#[test]
fn the_kinds_of_exchanges_keep_their_numbers() {
    let names = (0..8).map(|number| ExchangeKind::decode(&[number]).unwrap().name()).collect::<Vec<_>>().join(" ");
    assert_eq!(names, "direct fanout topic headers x-consistent-hash x-modulus-hash x-random x-local-random");
}

#[test]
fn a_field_that_came_later_may_be_absent() {
    let stored = stored_definition("20 id=05 name=0176 description=00 tags=00 default_queue_kind=00");
    assert!(matches!(Definition::decode(&stored), Some(Definition::Vhost(it)) if !it.is_protected_from_deletion));
}

#[test]
fn the_objects_of_a_checkpoint_keep_their_bytes() {
    let tally = |messages| Tally { messages, bytes: messages + 1 };
    let counters = LevelCounters {
        priority: 1,
        cursor: 2,
        tail: 3,
        fresh: 4,
        stored: 5,
        offered: 6,
        suspect: 7,
        latest_deadline: Moment(8),
        any_deadline: true,
        any_picked: false,
    };
    let backlog = |arrivals| BacklogImage {
        counts: Counts { ready: tally(1), unacknowledged: tally(3), backing_off: tally(5) },
        levels: vec![(counters, LaneId(9))],
        expiries: Some(LaneId(10)),
        dead_letters: Some((DeadLetterCounters { tail: 11, count: 12, stored: 13 }, LaneId(14))),
        arrivals,
    };
    let counters =
        HeldCounters { next_serial: 1, counts: [2, 3, 0, 0], stored: [4, 5, 0, 0], with_id: 6, ..Default::default() };
    let held = HeldImage::new(counters, LaneId(7), LaneId(8), LaneId(9));
    let deliveries = vec![(1030, Unsettled { size: SIZE, deadline: Moment(6), state: DEAD, attempts: ATTEMPTS })];
    let clock = StoredClock { latest: Moment(3), offset_micros: 2 };
    let [.., (binding, _)] = definitions();
    let golden: [(Image, &[u8], &[u8]); 7] = [
        (Image::Globals(Globals { last_id: 1, next_serial: 2, clock, secret: None }), &[1], &[1, 2, 3, 4, 0]),
        (
            Image::Definition { definition: binding, is_removed: true },
            &[2, 90, 2, 0, 1, 1, b'k', 3, 1, b'k', b'V'],
            &[],
        ),
        (
            Image::Backlog(QUEUE, Some(backlog(vec![vec![crate::backlog::Mark { below: 15, at: Moment(16) }]]))),
            &[3, 1],
            &[1, 2, 3, 4, 5, 6, 1, 1, 2, 3, 4, 5, 6, 7, 8, 1, 0, 9, 1, 10, 1, 11, 12, 13, 14, 1, 1, 15, 16],
        ),
        (
            Image::Backlog(QUEUE, Some(backlog(Vec::new()))),
            &[3, 1],
            &[1, 2, 3, 4, 5, 6, 1, 1, 2, 3, 4, 5, 6, 7, 8, 1, 0, 9, 1, 10, 1, 11, 12, 13, 14],
        ),
        (
            Image::Unsettled { queue: QUEUE, priority: 2, page: 1, deliveries },
            &[4, 1, 2, 0, 0, 0, 0, 0, 0, 0, 1],
            &[1, 134, 8, 4, 5, 6, 3, 9, 3, 7, 8],
        ),
        (Image::Held(EXCHANGE, Some(held)), &[5, 2], &[1, 2, 3, 4, 5, 6, 7, 8, 9]),
        (Image::Annotations(QUEUE, AT, Bytes::from_static(&[7])), &[7, 1, 3], &[7]),
    ];
    for (image, key, value) in golden {
        let object = image.object();
        assert_eq!((&object.0[..], &object.1[..]), (key, value));
        assert!(value.is_empty() || Image::of(&object).unwrap().object() == object);
    }
}

#[test]
fn a_protected_vhost_of_format_1_is_one_record() {
    let batch = Bytes::from_static(&[6, 0, 5, 1, b'v', 0, 0, 1, 6, 9, 5, 4, 1]);
    let (record, next) = record_at(&batch, 0, true).unwrap();
    assert!(matches!(record, Record::Define { definition: Definition::Vhost(it) } if it.is_protected_from_deletion));
    assert!(matches!(record_at(&batch, next, true).unwrap(), (Record::PurgeQueue { queue: QUEUE }, 13)));
}

#[test]
fn a_pending_dead_letter_names_those_who_have_had_it() {
    let message = Message { exchange: b"e", body: b"b", ..Message::default() };
    let first = Served::default().store_with([300], &message);
    let stored = Served::of(&first).store_with([7], &Message::decode(&first));
    assert_eq!(*stored, [4, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, b'e', b'b', 2, 7, 172, 2]);
    assert!(Message::decode(&stored).schedule.is_none());
    assert_eq!([7, 8, 300].map(|id| Served::of(&stored).contains(id)), [true, false, true]);
}
