//! Says the model's steps to the real broker: requests as AMQP frames, orders as the calls behind the HTTP API.

use duemq_core::browsing::{self, MessageRef};
use duemq_core::{ApplyTo, Policy, Span, UNDELIVERABLE_QUEUE, admin, exchanges, queues, schedules};
use duemq_wire::{Method, Table, TableBuf, Value};

use crate::client::Letter;
use crate::comparison::{browse, list};
use crate::model::*;
use crate::node::Node;

const CONSUMER: &[u8] = b"consumer";
const YEAR_MS: u64 = 365 * 86_400_000;

pub fn schedule_id(name: usize) -> String {
    format!("id-{name}")
}

pub fn group_name(group: usize) -> String {
    format!("group-{group}")
}

/// The frames of a request, on channel 1.
pub fn frames(client: usize, request: &Request) -> Vec<u8> {
    let (mut out, no_wait, arguments) = (Vec::new(), false, Table::EMPTY);
    let queue_name = |queue: usize| QUEUES[queue].as_bytes();
    let mut say = |method: Method| method.write_frame(1, &mut out);
    match *request {
        Request::Send { ref publishes, ref settlements, roll_back } => {
            publishes.iter().for_each(|publish| write_publish(publish, &mut out));
            let end = (client == TRANSACTOR).then_some(if roll_back { Method::TxRollback } else { Method::TxCommit });
            settlements.iter().map(settlement).chain(end).for_each(|method| method.write_frame(1, &mut out));
        }
        Request::Get { queue, no_ack } => say(Method::BasicGet { queue: queue_name(queue), no_ack }),
        Request::Consume { queue, no_ack, prefetch } => {
            say(Method::BasicQos { prefetch_size: 0, prefetch_count: prefetch, global: false });
            let (queue, no_local, exclusive) = (queue_name(queue), false, false);
            say(Method::BasicConsume {
                queue,
                consumer_tag: CONSUMER,
                no_local,
                no_ack,
                exclusive,
                no_wait,
                arguments,
            });
        }
        Request::Cancel => say(Method::BasicCancel { consumer_tag: CONSUMER, no_wait }),
        Request::Reconnect { .. } => {
            Method::ConnectionClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 }
                .write_frame(0, &mut out);
        }
        Request::DeclareQueue(queue, settings) => say(Method::QueueDeclare {
            queue: queue_name(queue),
            passive: false,
            durable: !settings.transient,
            exclusive: false,
            auto_delete: false,
            no_wait,
            arguments: queue_arguments(queue, &settings).as_table(),
        }),
        Request::DeleteQueue(queue) => {
            say(Method::QueueDelete { queue: queue_name(queue), if_unused: false, if_empty: false, no_wait });
        }
        Request::Purge(queue) => say(Method::QueuePurge { queue: queue_name(queue), no_wait }),
        Request::DeclareExchange { exchange, transient } => say(Method::ExchangeDeclare {
            exchange: EXCHANGES[exchange].as_bytes(),
            kind: ["", "direct", "fanout", "x-delayed-message", "direct"][exchange].as_bytes(),
            passive: false,
            durable: !transient,
            auto_delete: false,
            internal: false,
            no_wait,
            arguments: TableBuf::default().with("x-delayed-type", Value::Text(b"topic")).as_table(),
        }),
        Request::DeleteExchange(exchange) => {
            say(Method::ExchangeDelete { exchange: EXCHANGES[exchange].as_bytes(), if_unused: false, no_wait });
        }
        Request::Bind(it) => say(binding(it, true)),
        Request::Unbind(it) => say(binding(it, false)),
    }
    out
}

fn binding(Binding { source, key, destination }: Binding, bind: bool) -> Method<'static> {
    let (source, routing_key) = (EXCHANGES[source].as_bytes(), QUEUES[key].as_bytes());
    let (exchange, no_wait, arguments) = (source, false, Table::EMPTY);
    match destination {
        Destination::Queue(queue) => match QUEUES[queue].as_bytes() {
            queue if bind => Method::QueueBind { queue, exchange, routing_key, no_wait, arguments },
            queue => Method::QueueUnbind { queue, exchange, routing_key, arguments },
        },
        Destination::Exchange(to) => match EXCHANGES[to].as_bytes() {
            destination if bind => Method::ExchangeBind { destination, source, routing_key, no_wait, arguments },
            destination => Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments },
        },
    }
}

fn settlement(&Settlement { tag: delivery_tag, multiple, disposition }: &Settlement) -> Method<'static> {
    match disposition {
        Disposition::Acknowledge => Method::BasicAck { delivery_tag, multiple },
        Disposition::Fail => Method::BasicReject { delivery_tag, requeue: true },
        _ => Method::BasicNack { delivery_tag, multiple, requeue: disposition == Disposition::Return },
    }
}

fn number(value: u64) -> Value<'static> {
    Value::I64(value as i64)
}

fn text(value: &str) -> Value<'_> {
    Value::Text(value.as_bytes())
}

fn table<const N: usize>(entries: [(&str, Option<Value>); N]) -> TableBuf {
    let set = entries.into_iter().filter_map(|(name, value)| Some((name, value?)));
    set.fold(TableBuf::default(), |table, (name, value)| table.with(name, value))
}

fn write_publish(publish: &Publish, out: &mut Vec<u8>) {
    let Publish { ref message, exchange, mandatory, when, name, repeat, count, until, jitter, group } = *publish;
    let group = group.map(group_name);
    let (id, mode) = (name.map(|(name, _)| schedule_id(name)), name.map(|(_, mode)| mode));
    let headers = table([
        match when {
            When::Now => ("", None),
            When::After(delay) if exchange == DELAYED => ("x-delay", Some(number(delay))),
            When::After(delay) => ("x-opt-delivery-delay", Some(number(delay))),
            When::At(date) => ("x-opt-delivery-time", Some(number(date))),
        },
        (if mode == Some(Mode::Cancel) { "x-schedule-cancel" } else { "x-schedule-id" }, id.as_deref().map(text)),
        (
            "x-schedule-mode",
            match mode {
                Some(Mode::Keep) => Some(text("keep")),
                Some(Mode::Once) => Some(text("once")),
                _ => None,
            },
        ),
        (if id.is_some() { "x-schedule-group" } else { "x-schedule-cancel-group" }, group.as_deref().map(text)),
        ("x-schedule-count", count.map(number)),
        ("x-schedule-until", until.map(number)),
        ("x-opt-delivery-jitter", jitter.map(number)),
        match repeat {
            Some(Repeat::Every(period)) => ("x-schedule-every", Some(number(period))),
            _ => ("x-schedule-cron", repeat.map(|_| text("*/20 * * * * *"))),
        },
    ]);
    let (exchange, key, priority) = (EXCHANGES[exchange], QUEUES[message.key], Some(message.priority));
    Letter { exchange, key, mandatory, priority, ttl: message.ttl, headers, body: &message.body() }.write(1, out);
}

fn queue_arguments(queue: usize, settings: &Settings) -> TableBuf {
    let overflow = ["drop-head", "reject-publish", "reject-publish-dlx"][settings.overflow as usize];
    let (first_rest, steps) = match settings.back_off {
        Some(BackOff::Linear(first) | BackOff::Exponential(first)) => (Some(first), None),
        Some(BackOff::Steps([first, second])) => (None, Some(format!("{first},{second}"))),
        None => (None, None),
    };
    table([
        ("x-queue-type", settings.quorum.then_some(text("quorum"))),
        ("x-max-priority", (settings.max_priority > 0).then_some(number(settings.max_priority.into()))),
        ("x-message-ttl", settings.bounds.ttl.map(number)),
        ("x-max-length", settings.bounds.max_length.map(number)),
        ("x-max-delivery-rate", settings.bounds.rate.map(number)),
        ("x-max-length-bytes", settings.max_bytes.map(number)),
        ("x-overflow", Some(text(overflow))),
        ("x-dead-letter-exchange", settings.dead_letters.map(|(exchange, _)| text(EXCHANGES[exchange]))),
        ("x-dead-letter-routing-key", settings.dead_letters.and_then(|(_, key)| key).map(|key| text(QUEUES[key]))),
        ("x-dead-letter-strategy", (queue == CAREFUL).then_some(text("at-least-once"))),
        ("x-delivery-limit", settings.delivery_limit.map(number)),
        ("x-delayed-retry-type", settings.back_off.map(|_| text("all"))),
        ("x-delayed-retry-min", first_rest.map(number)),
        (
            "x-delayed-retry-backoff",
            matches!(settings.back_off, Some(BackOff::Exponential(_))).then_some(text("exponential")),
        ),
        ("x-delayed-retry-steps", steps.as_deref().map(text)),
        ("x-consumer-timeout", Some(number(YEAR_MS))),
    ])
}

pub fn give_order(node: &mut Node, order: Order) {
    let caller = node.caller();
    let was_done = match order {
        Order::Discard { queue, place } | Order::Expire { queue, place } => {
            let remove = if matches!(order, Order::Expire { .. }) { browsing::expire } else { browsing::discard };
            let position = browse(node, QUEUES[queue], usize::MAX)[place].position;
            let name = QUEUES[queue].as_bytes();
            let queue = node.queue_id(QUEUES[queue]).expect("the queue exists");
            node.operate(|core, caller| remove(core, caller, name, MessageRef { queue, position }))
        }
        Order::PauseQueue(queue, is_paused) => {
            queues::set_paused(node.core_mut(), &caller, QUEUES[queue].as_bytes(), is_paused).map(|_| true)
        }
        Order::SetPolicy(queue, None) => {
            admin::clear_policy(node.core_mut(), caller.vhost, false, QUEUES[queue]);
            Ok(true)
        }
        Order::SetPolicy(queue, Some(Bounds { ttl, max_length, rate })) => {
            let definition = table([
                ("message-ttl", ttl.map(number)),
                ("max-length", max_length.map(number)),
                ("max-delivery-rate", rate.map(number)),
                ("queue-version", Some(number(2))),
            ]);
            let (name, apply_to) = (QUEUES[queue].to_owned(), ApplyTo::Queues);
            let pattern = name.clone().try_into().expect("a name is a pattern");
            let policy =
                Policy { vhost: caller.vhost, name, operator: false, pattern, apply_to, priority: 0, definition };
            admin::set_policy(node.core_mut(), policy).map(|()| true)
        }
        Order::Move { exchange, place, when } => {
            let when = match when {
                When::Now => duemq_core::When::Now,
                When::After(delay) => duemq_core::When::After(Span(delay)),
                When::At(date) => duemq_core::When::At(date),
            };
            let id = list(node, EXCHANGES[exchange], usize::MAX).swap_remove(place).id;
            node.operate(|core, caller| schedules::reschedule(core, caller, EXCHANGES[exchange].as_bytes(), &id, when))
        }
        Order::Cancel { exchange, place } => {
            let id = list(node, EXCHANGES[exchange], usize::MAX).swap_remove(place).id;
            node.operate(|core, caller| schedules::cancel(core, caller, EXCHANGES[exchange].as_bytes(), &id))
        }
        Order::PauseTimer { exchange, place, is_paused } => {
            let id = list(node, EXCHANGES[exchange], usize::MAX).swap_remove(place).id;
            let change = schedules::Amendment { when: None, is_paused: Some(is_paused) };
            node.operate(|core, caller| schedules::amend(core, caller, EXCHANGES[exchange].as_bytes(), &id, change))
        }
        Order::CancelSelected { exchange, group, due: (from, to) } => {
            let (name, group) = (EXCHANGES[exchange].as_bytes(), group.map(group_name));
            let selection = schedules::selection(node.core(), group.as_deref(), Some(from), Some(to));
            let selection = selection.expect("the group is valid");
            node.operate(|core, caller| schedules::cancel_selected(core, caller, name, selection)).map(|_| true)
        }
        Order::PauseExchange(exchange, is_paused) => {
            exchanges::set_paused(node.core_mut(), &caller, EXCHANGES[exchange].as_bytes(), is_paused).map(|_| true)
        }
        Order::PurgeExchange(exchange) => {
            schedules::purge(node.core_mut(), &caller, EXCHANGES[exchange].as_bytes()).map(|_| true)
        }
        Order::PurgeUndeliverable => {
            node.operate(|core, caller| queues::purge(core, caller, UNDELIVERABLE_QUEUE.as_bytes())).map(|_| true)
        }
    };
    assert!(was_done.expect("the order is valid"), "the broker did not find a message that it had listed");
    node.demand_sync();
}
