//! A broker with one consumer, on loopback, that can be told to lose or repeat messages.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result, ensure};
use duemq_wire::{ContentHeader, Frame, FrameKind, Method, Properties, Table, write_content};

use crate::client::{Broker, CHANNEL};

const FRAME_MAX: u32 = 4_096;

#[derive(Default)]
pub struct Shared {
    consumer: Option<TcpStream>,
    pub queues: Vec<Vec<u8>>,
    pub schedule_ids: HashSet<Vec<u8>>,
}

/// Holds messages with a schedule id for ever. Any other publish number `n` is delivered `copies(n)` times, and at
/// once, whatever its delay.
pub fn start(copies: fn(u64) -> usize) -> (Broker, Arc<Mutex<Shared>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let broker = Broker::parse(&format!("amqp://{}", listener.local_addr().unwrap())).unwrap();
    let shared = Arc::new(Mutex::new(Shared::default()));
    let for_broker = Arc::clone(&shared);
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let shared = Arc::clone(&for_broker);
            thread::spawn(move || serve(socket, &shared, copies));
        }
    });
    (broker, shared)
}

fn serve(mut socket: TcpStream, shared: &Mutex<Shared>, copies: fn(u64) -> usize) -> Result<()> {
    socket.set_nodelay(true)?;
    socket.read_exact(&mut [0; 8])?;
    let (mut input, mut out, mut chunk) = (Vec::new(), Vec::new(), [0; 4_096]);
    let server_properties = Table::EMPTY;
    Method::ConnectionStart {
        version_major: 0,
        version_minor: 9,
        server_properties,
        mechanisms: b"PLAIN",
        locales: b"",
    }
    .write_frame(0, &mut out);
    let (mut header, mut body, mut tag) = (Vec::new(), Vec::new(), 0);
    loop {
        socket.write_all(&std::mem::take(&mut out))?;
        let Some(frame) = Frame::parse(&input, FRAME_MAX)? else {
            let read = socket.read(&mut chunk)?;
            ensure!(read > 0, "the client hung up");
            input.extend_from_slice(&chunk[..read]);
            continue;
        };
        match frame.kind {
            FrameKind::Method => {
                let reply = answer(Method::decode(frame.payload)?, &socket, &mut shared.lock().unwrap());
                reply.inspect(|reply| reply.write_frame(frame.channel, &mut out));
            }
            FrameKind::Header => (header, body) = (frame.payload.to_vec(), Vec::new()),
            FrameKind::Body => body.extend_from_slice(frame.payload),
            FrameKind::Heartbeat => {}
        }
        if let Ok(ContentHeader { body_size, properties }) = ContentHeader::parse(&header)
            && body_size == body.len() as u64
        {
            tag += 1;
            route(&mut shared.lock().unwrap(), tag, properties, &body, copies(tag), &mut out)?;
            Method::BasicAck { delivery_tag: tag, multiple: false }.write_frame(CHANNEL, &mut out);
            header.clear();
        }
        input.drain(..frame.wire_len());
    }
}

fn route(
    shared: &mut Shared,
    tag: u64,
    properties: &[u8],
    body: &[u8],
    copies: usize,
    out: &mut Vec<u8>,
) -> Result<()> {
    let headers = Properties::parse(properties)?.headers.unwrap_or_default();
    let text = |name| headers.get(name).and_then(|value| value.as_text());
    if let Some(id) = text("x-schedule-id") {
        shared.schedule_ids.extend((copies > 0).then(|| id.to_vec()));
    } else if let Some(id) = text("x-schedule-cancel") {
        if !shared.schedule_ids.remove(id) {
            Method::BasicReturn { reply_code: 312, reply_text: b"", exchange: b"", routing_key: b"" }
                .write_frame(CHANNEL, out);
            write_content(out, CHANNEL, properties, body, FRAME_MAX);
        }
    } else if copies > 0 {
        let mut delivery = Vec::new();
        Method::BasicDeliver {
            consumer_tag: b"0",
            delivery_tag: tag,
            redelivered: false,
            exchange: b"",
            routing_key: b"",
        }
        .write_frame(CHANNEL, &mut delivery);
        write_content(&mut delivery, CHANNEL, properties, body, FRAME_MAX);
        shared.consumer.as_ref().context("no consumer")?.write_all(&delivery.repeat(copies))?;
    }
    Ok(())
}

fn answer(method: Method<'_>, socket: &TcpStream, shared: &mut Shared) -> Option<Method<'static>> {
    Some(match method {
        Method::ConnectionStartOk { .. } => {
            Method::ConnectionTune { channel_max: 1, frame_max: FRAME_MAX, heartbeat: 0 }
        }
        Method::ConnectionOpen { .. } => Method::ConnectionOpenOk,
        Method::ConnectionClose { .. } => Method::ConnectionCloseOk,
        Method::ChannelOpen => Method::ChannelOpenOk,
        Method::ChannelClose { .. } => Method::ChannelCloseOk,
        Method::ExchangeDeclare { .. } => Method::ExchangeDeclareOk,
        Method::ExchangeDelete { .. } => Method::ExchangeDeleteOk,
        Method::QueueBind { .. } => Method::QueueBindOk,
        Method::BasicQos { .. } => Method::BasicQosOk,
        Method::ConfirmSelect { .. } => Method::ConfirmSelectOk,
        Method::QueueDeclare { queue, .. } => {
            shared.queues.push(queue.to_vec());
            Method::QueueDeclareOk { queue: b"", message_count: 0, consumer_count: 0 }
        }
        Method::QueueDelete { queue, .. } => {
            shared.queues.retain(|name| name != queue);
            Method::QueueDeleteOk { message_count: 0 }
        }
        Method::BasicConsume { .. } => {
            shared.consumer = socket.try_clone().ok();
            Method::BasicConsumeOk { consumer_tag: b"0" }
        }
        _ => return None,
    })
}
