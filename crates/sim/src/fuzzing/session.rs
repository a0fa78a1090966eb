//! Clients that say anything in any order. None of it may panic the broker, hang it or leave anything behind.

use std::time::Duration;

use duemq_core::{ApplyTo, Limits, Policy, Span, When, admin, browsing, replay, schedules};
use duemq_store::Space;
use duemq_wire::{Method, PROTOCOL_HEADER};

use super::Script;
use super::methods::{ARGUMENTS, EXCHANGES, QUEUES};
use crate::client::Client;
use crate::link_client::LinkClient;
use crate::node::Node;
use crate::replicas::{checked_digest, replica_of};
use crate::salvage;

const CHANNELS: [u16; 2] = [1, 2];
/// So many clients speak AMQP 0-9-1, and the others AMQP 1.0.
const BASIC_CLIENTS: u8 = 3;
const CLIENTS: usize = 5;

/// Plays a script against a new broker, which it gives back after a restart.
pub fn session(script: &[u8]) -> Node {
    let mut script = Script(script);
    let mut config = Node::small_config();
    if script.one_in(2) {
        let (max_message_size, max_transaction_bytes, max_pending_bytes) = (5000, 3000, 0);
        config.limits =
            Limits { max_message_size, max_transaction_bytes, max_pending_bytes, max_outstanding: 3, ..config.limits };
        (config.sizes.memtable, config.sizes.batch) = (8 << 10, 4 << 10);
        config.sizes.cache = 1 << 10;
    }
    let (mut node, mut clients) = (Node::new(config), [None; CLIENTS]);
    node.batches = Some(Vec::new());
    while !script.0.is_empty() {
        let number = script.byte() % CLIENTS as u8;
        let (slot, uses_links) = (&mut clients[usize::from(number)], number >= BASIC_CLIENTS);
        let connect = if uses_links { connect_with_links } else { connect };
        let client = slot.filter(|client: &Client| node.broker.sessions().get(client.0).is_some());
        let client = *slot.insert(client.unwrap_or_else(|| connect(&mut node, &mut script)));
        match script.byte() {
            0..200 if uses_links => talk_on_links(&mut node, LinkClient(client), &mut script),
            0..200 => talk(&mut node, client, &mut script),
            200..240 => pass_time(&mut node, &mut script),
            240..250 => operate(&mut node, &mut script),
            250 => client.vanish(&mut node),
            251 | 252 => client.set_deaf(&mut node, script.one_in(2)),
            253 => {
                node.core_mut().set_space(Space { free: script.pick(&[1 << 30, 1 << 30, 1 << 17, 0]), total: 1 << 20 })
            }
            _ => (node, clients) = (node.restart(|_| ()), [None; CLIENTS]),
        }
    }
    clients.into_iter().flatten().for_each(|client| client.vanish(&mut node));
    node.settle();
    let (sessions, core) = (node.broker.sessions(), node.core());
    assert_eq!((sessions.len(), sessions.counts().channels, core.consumer_count()), (0, 0, 0));
    assert_eq!((sessions.counts().links.open, sessions.counts().publishers), (0, 0));
    assert!(core.catalog().queues().keys().all(|id| core.state().backlog(*id).counts().unacknowledged.messages == 0));
    compare_with_replica(&mut node);
    salvage::compare_with_recovery(&node.disk, node.core().config().sizes);
    node.restart(|_| ())
}

fn compare_with_replica(node: &mut Node) {
    while node.committed() < node.core().state().store().journal.latest() {
        node.demand_sync();
        node.settle();
    }
    let mut replica = replica_of(node.batches.take().unwrap_or_default(), node.core().config().clone(), node.time);
    let [own, other] = [&*node, &replica].map(|it| checked_digest(it.core().state()));
    assert!(own == other, "a replica differs from its leader");
    replica.promote(None, 1);
    replica.settle();
}

fn connect(node: &mut Node, script: &mut Script) -> Client {
    if script.one_in(16) {
        let client = Client::dial(node).expect("the broker takes connections");
        client.write(node, &PROTOCOL_HEADER[..script.pick(&[8, 8, 0, 4])]);
        return client;
    }
    let heartbeat = script.one_in(8).into();
    let client = Client::tuned(node, Method::ConnectionTuneOk { channel_max: 0, frame_max: 0, heartbeat });
    client.send_on(node, CHANNELS[1], Method::ChannelOpen);
    client
}

fn talk(node: &mut Node, client: Client, script: &mut Script) {
    let channel = if script.one_in(64) { script.pick(&[0, 0, 3, u16::MAX]) } else { script.pick(&CHANNELS) };
    let mut bytes = Vec::new();
    match script.one_in(3) {
        true => script.write_publish(channel, &mut bytes),
        false => script.write_method(channel, &mut bytes),
    }
    write_badly(node, client, script, bytes);
    // Most clients mend what was closed, so that they get further.
    for reply in if script.one_in(8) { Vec::new() } else { client.read(node) } {
        match reply.method() {
            Method::ConnectionClose { .. } => client.send_on(node, 0, Method::ConnectionCloseOk),
            Method::ChannelClose { .. } | Method::ChannelCloseOk => {
                client.send_on(node, reply.channel, Method::ChannelCloseOk);
                client.send_on(node, reply.channel, Method::ChannelOpen);
            }
            _ => {}
        }
    }
}

fn connect_with_links(node: &mut Node, script: &mut Script) -> Client {
    let client = LinkClient::connect(node, script.pick(&[None, Some(512)]));
    script.attach_all(node, client);
    client.0
}

fn talk_on_links(node: &mut Node, client: LinkClient, script: &mut Script) {
    let mut bytes = Vec::new();
    script.write_performative(node.epoch_ms(), &mut bytes);
    write_badly(node, client.0, script, bytes);
    for heard in if script.one_in(8) { Vec::new() } else { client.read(node) } {
        script.mend(node, client, &heard);
    }
}

/// Now and then it changes, cuts or splits what it writes.
fn write_badly(node: &mut Node, client: Client, script: &mut Script, mut bytes: Vec<u8>) {
    let at = usize::from(script.byte()) % bytes.len();
    match script.byte() {
        255 => bytes[at] = script.byte(),
        254 => bytes.truncate(at),
        253 => bytes = script.bytes(64).to_vec(),
        200.. => client.write(node, bytes.drain(..at).as_slice()),
        _ => {}
    }
    client.write(node, &bytes);
}

fn pass_time(node: &mut Node, script: &mut Script) {
    match script.byte() % 16 {
        0 => node.step_clock(script.pick(&[1, 999, -999, 2_000_000, -2_000_000, -3_600_000_000])),
        1 => node.core_mut().request_checkpoint(),
        2..9 => node.jump(Duration::from_micros(script.pick(&[1, 500, 1000, 3000, 11_000, 1_001_000, 1 << 40]))),
        9..12 => _ = node.finish_read(),
        _ => {}
    }
    if script.one_in(2) { node.turn() } else { node.settle() }
}

/// A refusal is as good an answer as any other.
fn operate(node: &mut Node, script: &mut Script) {
    let caller = node.caller();
    let (queue, exchange, id) = (script.pick(&QUEUES), script.pick(&EXCHANGES), script.pick(&["a", "b"]));
    let count = 1 + usize::from(script.byte() % 4);
    let listing = browsing::browse(node.core_mut(), &caller, queue, None, count).into_iter().flatten();
    let position = listing.take(count).map(|item| item.expect("the runs are intact").0).last().unwrap_or_default();
    match script.byte() % 8 {
        0 => _ = node.operate(|core, caller| browsing::discard(core, caller, queue, position)),
        1 | 2 => _ = node.operate(|core, caller| replay::replay(core, caller, queue, position)),
        3 => {
            let when = script.pick(&[When::Now, When::After(Span(5)), When::At(node.core().clock().epoch_ms() + 5)]);
            let _ = node.operate(|core, caller| schedules::reschedule(core, caller, exchange, id, when));
        }
        4 => _ = node.operate(|core, caller| schedules::cancel(core, caller, exchange, id)),
        5 => _ = admin::clear_policy(node.core_mut(), caller.vhost, false, id),
        _ => {
            let pattern = script.pick(&["", "a", "amq.undeliverable"]).to_owned().try_into().expect("it is valid");
            let (name, apply_to, definition) = (id.into(), ApplyTo::All, script.table(ARGUMENTS, "x-"));
            let policy =
                Policy { vhost: caller.vhost, name, operator: false, pattern, apply_to, priority: 0, definition };
            let _ = admin::set_policy(node.core_mut(), policy);
        }
    }
}
