//! Every method, with random arguments, has the same bytes as in `amq-protocol` and decodes to itself.

use amq_protocol::frame::AMQPFrame;
use amq_protocol::protocol::{AMQPClass, access, basic, channel, confirm, connection, exchange, queue, tx};
use duemq_wire::{Frame, FrameKind, Method};
use proptest::prelude::*;

use crate::reference::{any_table, encode, our_table};
use crate::seeded;

/// Gives each field a value that depends on its name, so that two fields in each other's place are noticed.
fn draw(seed: u64, field: &str) -> u64 {
    field.bytes().fold(seed, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29))
}

fn text(seed: u64, field: &str) -> String {
    field.chars().cycle().take((draw(seed, field) % 256) as usize).collect()
}

macro_rules! ours {
    (flag, $seed:ident, $table:ident, $field:expr) => {
        draw($seed, $field) & 1 == 1
    };
    (number, $seed:ident, $table:ident, $field:expr) => {
        draw($seed, $field) as _
    };
    (text, $seed:ident, $table:ident, $field:expr) => {
        text($seed, $field).as_bytes()
    };
    (table, $seed:ident, $table:ident, $field:expr) => {
        our_table(&$table).as_table()
    };
}

macro_rules! theirs {
    (text, $seed:ident, $table:ident, $field:expr) => {
        text($seed, $field).into()
    };
    (table, $seed:ident, $table:ident, $field:expr) => {
        $table.clone()
    };
    ($kind:ident, $seed:ident, $table:ident, $field:expr) => {
        ours!($kind, $seed, $table, $field)
    };
}

/// `as` gives a field's name in `amq-protocol`, and `+` a field for which it always writes the same value.
macro_rules! compare_all {
    ($seed:ident, $table:ident, $(
        $variant:ident = $class:ident($module:ident::$method:ident)
        { $($kind:ident $field:ident $(as $renamed:ident)?),* } $(+ $fixed:ident = $value:literal)?;
    )*) => {$({
        #[allow(unused_mut, reason = "some methods have no fields")]
        let mut reference = $module::$method::default();
        $(*field_of!(reference, $($renamed)? $field) = theirs!($kind, $seed, $table, stringify!($field));)*
        compare(
            Method::$variant { $($field: ours!($kind, $seed, $table, stringify!($field)),)* $($fixed: $value)? },
            AMQPClass::$class($module::AMQPMethod::$method(reference)),
            stringify!($variant),
        );
    })*};
}

macro_rules! field_of {
    ($method:ident, $field:ident $($ours:ident)?) => {
        &mut $method.$field
    };
}

fn compare(ours: Method<'_>, theirs: AMQPClass, variant: &str) {
    let channel = if ours.ids().0 == 10 { 0 } else { 0x0102 };
    let expected = encode(&AMQPFrame::Method(channel, theirs));
    let mut written = Vec::new();
    ours.write_frame(channel, &mut written);
    assert_eq!(written, expected, "{variant}");

    let frame = Frame::parse(&expected, 0).unwrap().unwrap();
    assert_eq!((frame.kind, frame.channel, frame.wire_len()), (FrameKind::Method, channel, expected.len()));
    assert_eq!(Method::decode(frame.payload), Ok(ours));
    assert_eq!([ours.ids().0.to_be_bytes(), ours.ids().1.to_be_bytes()].concat(), frame.payload[..4]);
    assert_eq!(ours.name().replace(['.', '-'], ""), variant.to_lowercase());
    for cut in 0..frame.payload.len() {
        assert!(Method::decode(&frame.payload[..cut]).is_err(), "{variant} cut at {cut}");
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn every_method_agrees_with_an_independent_codec(seed: u64, table in any_table()) {
        compare_all! { seed, table,
            ConnectionStart = Connection(connection::Start) {
                number version_major, number version_minor, table server_properties, text mechanisms, text locales
            };
            ConnectionStartOk = Connection(connection::StartOk) {
                table client_properties, text mechanism, text response, text locale
            };
            ConnectionSecure = Connection(connection::Secure) { text challenge };
            ConnectionSecureOk = Connection(connection::SecureOk) { text response };
            ConnectionTune = Connection(connection::Tune) { number channel_max, number frame_max, number heartbeat };
            ConnectionTuneOk = Connection(connection::TuneOk) {
                number channel_max, number frame_max, number heartbeat
            };
            ConnectionOpen = Connection(connection::Open) { text virtual_host };
            ConnectionOpenOk = Connection(connection::OpenOk) {};
            ConnectionClose = Connection(connection::Close) {
                number reply_code, text reply_text, number class_id, number method_id
            };
            ConnectionCloseOk = Connection(connection::CloseOk) {};
            ConnectionBlocked = Connection(connection::Blocked) { text reason };
            ConnectionUnblocked = Connection(connection::Unblocked) {};
            ConnectionUpdateSecret = Connection(connection::UpdateSecret) { text new_secret, text reason };
            ConnectionUpdateSecretOk = Connection(connection::UpdateSecretOk) {};
            ChannelOpen = Channel(channel::Open) {};
            ChannelOpenOk = Channel(channel::OpenOk) {};
            ChannelFlow = Channel(channel::Flow) { flag active };
            ChannelFlowOk = Channel(channel::FlowOk) { flag active };
            ChannelClose = Channel(channel::Close) {
                number reply_code, text reply_text, number class_id, number method_id
            };
            ChannelCloseOk = Channel(channel::CloseOk) {};
            AccessRequest = Access(access::Request) {
                text realm, flag exclusive, flag passive, flag active, flag write, flag read
            };
            AccessRequestOk = Access(access::RequestOk) {} + ticket = 1;
            ExchangeDeclare = Exchange(exchange::Declare) {
                text exchange, text kind, flag passive, flag durable, flag auto_delete, flag internal,
                flag no_wait as nowait, table arguments
            };
            ExchangeDeclareOk = Exchange(exchange::DeclareOk) {};
            ExchangeDelete = Exchange(exchange::Delete) { text exchange, flag if_unused, flag no_wait as nowait };
            ExchangeDeleteOk = Exchange(exchange::DeleteOk) {};
            ExchangeBind = Exchange(exchange::Bind) {
                text destination, text source, text routing_key, flag no_wait as nowait, table arguments
            };
            ExchangeBindOk = Exchange(exchange::BindOk) {};
            ExchangeUnbind = Exchange(exchange::Unbind) {
                text destination, text source, text routing_key, flag no_wait as nowait, table arguments
            };
            ExchangeUnbindOk = Exchange(exchange::UnbindOk) {};
            QueueDeclare = Queue(queue::Declare) {
                text queue, flag passive, flag durable, flag exclusive, flag auto_delete, flag no_wait as nowait,
                table arguments
            };
            QueueDeclareOk = Queue(queue::DeclareOk) { text queue, number message_count, number consumer_count };
            QueueBind = Queue(queue::Bind) {
                text queue, text exchange, text routing_key, flag no_wait as nowait, table arguments
            };
            QueueBindOk = Queue(queue::BindOk) {};
            QueuePurge = Queue(queue::Purge) { text queue, flag no_wait as nowait };
            QueuePurgeOk = Queue(queue::PurgeOk) { number message_count };
            QueueDelete = Queue(queue::Delete) { text queue, flag if_unused, flag if_empty, flag no_wait as nowait };
            QueueDeleteOk = Queue(queue::DeleteOk) { number message_count };
            QueueUnbind = Queue(queue::Unbind) { text queue, text exchange, text routing_key, table arguments };
            QueueUnbindOk = Queue(queue::UnbindOk) {};
            BasicQos = Basic(basic::Qos) { number prefetch_count, flag global } + prefetch_size = 0;
            BasicQosOk = Basic(basic::QosOk) {};
            BasicConsume = Basic(basic::Consume) {
                text queue, text consumer_tag, flag no_local, flag no_ack, flag exclusive, flag no_wait as nowait,
                table arguments
            };
            BasicConsumeOk = Basic(basic::ConsumeOk) { text consumer_tag };
            BasicCancel = Basic(basic::Cancel) { text consumer_tag, flag no_wait as nowait };
            BasicCancelOk = Basic(basic::CancelOk) { text consumer_tag };
            BasicPublish = Basic(basic::Publish) { text exchange, text routing_key, flag mandatory, flag immediate };
            BasicReturn = Basic(basic::Return) { number reply_code, text reply_text, text exchange, text routing_key };
            BasicDeliver = Basic(basic::Deliver) {
                text consumer_tag, number delivery_tag, flag redelivered, text exchange, text routing_key
            };
            BasicGet = Basic(basic::Get) { text queue, flag no_ack };
            BasicGetOk = Basic(basic::GetOk) {
                number delivery_tag, flag redelivered, text exchange, text routing_key, number message_count
            };
            BasicGetEmpty = Basic(basic::GetEmpty) {};
            BasicAck = Basic(basic::Ack) { number delivery_tag, flag multiple };
            BasicReject = Basic(basic::Reject) { number delivery_tag, flag requeue };
            BasicRecoverAsync = Basic(basic::RecoverAsync) { flag requeue };
            BasicRecover = Basic(basic::Recover) { flag requeue };
            BasicRecoverOk = Basic(basic::RecoverOk) {};
            BasicNack = Basic(basic::Nack) { number delivery_tag, flag multiple, flag requeue };
            ConfirmSelect = Confirm(confirm::Select) { flag no_wait as nowait };
            ConfirmSelectOk = Confirm(confirm::SelectOk) {};
            TxSelect = Tx(tx::Select) {};
            TxSelectOk = Tx(tx::SelectOk) {};
            TxCommit = Tx(tx::Commit) {};
            TxCommitOk = Tx(tx::CommitOk) {};
            TxRollback = Tx(tx::Rollback) {};
            TxRollbackOk = Tx(tx::RollbackOk) {};
        }
    }
}

#[test]
fn a_short_string_may_be_binary_and_is_cut_at_255_bytes() {
    let mut out = Vec::new();
    Method::BasicConsumeOk { consumer_tag: &[0xff; 300] }.write_frame(1, &mut out);
    let frame = Frame::parse(&out, 0).unwrap().unwrap();
    assert_eq!(Method::decode(frame.payload), Ok(Method::BasicConsumeOk { consumer_tag: &[0xff; 255] }));
}
