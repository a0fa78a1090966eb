//! Well-formed methods and messages from a script. Names come from short lists, so that they meet.

use duemq_wire::{ArrayBuf, Method, Properties, TableBuf, Value, write_content};

use super::Script;

pub(super) const QUEUES: [&[u8]; 8] = [b"a", b"b", b"c", b"a", b"b", b"", b"amq.undeliverable", REPLY_TO];
pub(super) const EXCHANGES: [&[u8]; 6] = [b"", b"a", b"b", b"c", b"amq.fanout", b"amq.topic"];
const REPLY_TO: &[u8] = b"amq.rabbitmq.reply-to";
const KEYS: [&[u8]; 8] = [b"a", b"b", b"c", b"a", b"", b"#", b"*.#.\xff", b"amq.undeliverable"];
const KINDS: [&str; 5] = ["fanout", "direct", "x-delayed-message", "topic", "headers"];
const NUMBERS: [i64; 12] = [0, 1, 2, 3, 10, 1000, 255, -1, 315_360_000_000, 1_893_456_000_500, i64::MAX, i64::MIN];

/// Names that mean something, each with the texts that it takes. The rest take numbers.
type Vocabulary = &'static [(&'static str, &'static [&'static str])];

const NAMES: &[&str] = &["a", "b", "c", "", "amq.fanout"];
pub(super) const ARGUMENTS: Vocabulary = &[
    ("x-dead-letter-exchange", NAMES),
    ("x-dead-letter-exchange", NAMES),
    ("x-dead-letter-routing-key", NAMES),
    ("x-dead-letter-strategy", &["at-least-once"]),
    ("x-message-ttl", &[]),
    ("x-expires", &[]),
    ("x-max-length", &[]),
    ("x-max-length-bytes", &[]),
    ("x-max-priority", &[]),
    ("x-overflow", &["reject-publish", "reject-publish-dlx"]),
    ("x-delivery-limit", &[]),
    ("x-consumer-timeout", &[]),
    ("x-delayed-retry-min", &[]),
    ("x-delayed-retry-type", &["all", "failed"]),
    ("x-delayed-retry-backoff", &["exponential"]),
    ("x-queue-type", &["quorum"]),
    ("x-single-active-consumer", &[]),
];
const OTHER_ARGUMENTS: Vocabulary = &[
    ("alternate-exchange", NAMES),
    ("x-match", &["any", "all-with-x"]),
    ("x-priority", &[]),
    ("x-consumer-timeout", &[]),
];
const HEADERS: Vocabulary = &[
    ("x-delay", &[]),
    ("x-opt-delivery-delay", &[]),
    ("x-opt-delivery-time", &[]),
    ("x-schedule-id", &["a", "b", "~0-1893456000002-0"]),
    ("x-schedule-id", &["a", "b"]),
    ("x-schedule-cancel", &["a", "b"]),
    ("x-schedule-mode", &["keep"]),
    ("x-schedule-every", &[]),
    ("x-schedule-cron", &["* * * * * *", "0 0 29 2 *"]),
    ("x-schedule-timezone", &["Europe/Berlin"]),
    ("CC", NAMES),
    ("BCC", NAMES),
    ("x-death", &[]),
    ("x-undeliverable", &[]),
    ("x-scheduled", &[]),
];

impl Script<'_> {
    /// `prefix` is left off the names.
    pub(super) fn table(&mut self, vocabulary: Vocabulary, prefix: &str) -> TableBuf {
        let mut table = TableBuf::default();
        for _ in 0..self.byte() % 4 {
            let (name, texts) = self.pick(vocabulary);
            let text = (!texts.is_empty()).then(|| Value::Text(self.pick(texts).as_bytes()));
            let (usual, inner) = (text.unwrap_or_else(|| Value::I64(self.pick(&NUMBERS))), table.clone());
            let array = ArrayBuf::default().with(usual).with(Value::Table(inner.as_table()));
            let value = match (self.byte(), name) {
                (255, _) => Value::Text(self.bytes(24)),
                (254, _) => Value::F64(self.pick(&[0.5, f64::NAN, f64::INFINITY, 1e300])),
                (253, _) => Value::Timestamp(self.pick(&NUMBERS) as u64),
                (252, _) => Value::Decimal { scale: self.byte(), value: self.pick(&NUMBERS) as i32 },
                (251, _) => Value::Void,
                (250, _) | (_, "x-undeliverable") => Value::Table(inner.as_table()),
                (249, _) | (_, "CC" | "BCC" | "x-death") => Value::Array(array.as_array()),
                (_, "x-single-active-consumer") => Value::Bool(true),
                _ => usual,
            };
            table.push(name.strip_prefix(prefix).unwrap_or(name), value);
        }
        table
    }

    pub(super) fn write_publish(&mut self, channel: u16, out: &mut Vec<u8>) {
        let (exchange, routing_key, mandatory) = (self.pick(&EXCHANGES), self.pick(&KEYS), self.one_in(4));
        Method::BasicPublish { exchange, routing_key, mandatory, immediate: false }.write_frame(channel, out);
        let (headers, mut raw) = (self.table(HEADERS, ""), Vec::new());
        let expiration = self.one_in(3).then(|| self.pick(&NUMBERS[..9]).to_string());
        Properties {
            headers: Some(headers.as_table()),
            priority: self.one_in(2).then(|| self.byte()),
            expiration: expiration.as_ref().map(String::as_bytes),
            reply_to: self.one_in(32).then_some(REPLY_TO),
            ..Properties::default()
        }
        .write(&mut raw);
        write_content(out, channel, &raw, &vec![7; self.pick(&[0, 1, 10, 10, 10, 100, 2000, 9000])], 4096);
    }

    pub(super) fn write_method(&mut self, channel: u16, out: &mut Vec<u8>) {
        let (kind, flags) = (self.byte() % 40, self.byte());
        let [first, second, no_wait, often] = [1, 2, 4, 8].map(|bit| flags & bit != 0);
        let (rare, rarer) = (flags & 0x30 == 0x30, flags & 0xe0 == 0xe0);
        let (queue, exchange, routing_key) = (self.pick(&QUEUES), self.pick(&EXCHANGES[1..]), self.pick(&KEYS));
        let (source, destination, consumer_tag) = (exchange, queue, routing_key);
        let (delivery_tag, durable) = (u64::from(flags >> 5), first || second);
        let table = self.table(if kind < 5 { ARGUMENTS } else { OTHER_ARGUMENTS }, "");
        let table = table.with("x-delayed-type", Value::Text(b"fanout"));
        let (arguments, passive, auto_delete) = (table.as_table(), false, rare);
        let method = match kind {
            0..5 => Method::QueueDeclare { queue, passive, durable, exclusive: rarer, auto_delete, no_wait, arguments },
            5..8 => {
                let kind = self.pick(&KINDS).as_bytes();
                Method::ExchangeDeclare {
                    exchange,
                    kind,
                    passive,
                    durable,
                    auto_delete,
                    internal: rarer,
                    no_wait,
                    arguments,
                }
            }
            8..12 => Method::QueueBind { queue, exchange, routing_key, no_wait, arguments },
            12 => Method::QueueUnbind { queue, exchange, routing_key, arguments },
            13 | 14 => Method::ExchangeBind { destination, source, routing_key, no_wait, arguments },
            15 => Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments },
            16 => Method::QueueDelete { queue, if_unused: first, if_empty: second, no_wait },
            17 => Method::ExchangeDelete { exchange, if_unused: first, no_wait },
            18 => Method::QueuePurge { queue, no_wait },
            19..22 => {
                let (no_local, no_ack, exclusive) = (first, rare, rarer);
                Method::BasicConsume { queue, consumer_tag, no_local, no_ack, exclusive, no_wait, arguments }
            }
            22 => Method::BasicCancel { consumer_tag, no_wait },
            23..26 => Method::BasicGet { queue, no_ack: rare },
            26 => Method::BasicAck { delivery_tag, multiple: often },
            27 => Method::BasicNack { delivery_tag, multiple: often, requeue: first },
            28 => Method::BasicNack { delivery_tag: 0, multiple: true, requeue: first },
            29 => Method::BasicReject { delivery_tag, requeue: first },
            30 => Method::BasicRecover { requeue: !rarer },
            31 => Method::BasicQos { prefetch_size: 0, prefetch_count: delivery_tag as u16, global: first },
            32 if first => Method::ConfirmSelect { no_wait },
            32 => Method::TxSelect,
            33 | 34 => Method::TxCommit,
            35 => Method::TxRollback,
            36 => Method::ChannelClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 },
            37 => {
                Method::QueueDeclare { queue, passive: true, durable, exclusive: rare, auto_delete, no_wait, arguments }
            }
            _ if rarer => self.pick(&[
                Method::ChannelOpen,
                Method::ChannelCloseOk,
                Method::ConnectionCloseOk,
                Method::ConnectionOpen { virtual_host: b"/" },
                Method::ConnectionTuneOk { channel_max: 1, frame_max: 4096, heartbeat: 1 },
                Method::ConnectionClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 },
                Method::ConnectionStartOk {
                    client_properties: arguments,
                    mechanism: b"PLAIN",
                    response: b"\0guest\0",
                    locale: b"",
                },
            ]),
            _ => Method::BasicAck { delivery_tag: 0, multiple: true },
        };
        method.write_frame(channel, out);
    }
}
