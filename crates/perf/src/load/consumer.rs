//! A consumer: books each message in the ledger and acknowledges it with a frame of its own.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use duemq_wire::{ContentHeader, Frame, FrameKind, Method, Properties, Table, Value};

use super::batch::STAMP_HEADER;
use super::ledger::{Ledger, Stamp};
use crate::client::{CHANNEL, Connection, check_refusal};
use crate::shape::Shape;
use crate::topology::{Share, Topology};

/// The message whose frames are arriving.
struct Delivery {
    tag: u64,
    queue: u32,
    body_left: u64,
    stamp: Option<Stamp>,
}

pub struct Consumer {
    sizes: RangeInclusive<u64>,
    /// Whether a message reaches several queues, so that it matters which one this came from.
    fanned_out: bool,
    delivery: Option<Delivery>,
    /// With `basic.get`: the number and name of each queue, and which was asked last.
    polled: Vec<(u32, String)>,
    asked: usize,
}

impl Consumer {
    /// Queues the requests that start the deliveries.
    pub fn start(connection: &mut Connection, shape: &Shape, topology: &Topology, queues: Share) -> Result<Self> {
        let mut consumer = Self {
            sizes: shape.size as u64..=(shape.size + shape.size_spread) as u64,
            fanned_out: shape.copies() > 1,
            delivery: None,
            polled: Vec::new(),
            asked: 0,
        };
        if shape.get {
            consumer.polled = queues.iter().map(|number| (number, topology.queue(number))).collect();
            consumer.poll_next(&mut connection.outbox);
        } else {
            connection.call(Method::BasicQos { prefetch_size: 0, prefetch_count: shape.prefetch, global: false })?;
            subscribe(connection, topology, queues);
        }
        Ok(consumer)
    }

    /// Reads once and writes the acknowledgements. The clock is read just after the read, so it is never before the
    /// true arrival and an early message is never a false alarm.
    pub fn turn(&mut self, connection: &mut Connection, ledger: &mut Ledger) -> Result<()> {
        if connection.is_readable() && connection.read()? {
            let now_ns = ledger.now_ns();
            connection.each_frame(|frame, out| {
                if let Some(delivery) = self.assemble(frame, out)? {
                    let stamp = delivery.stamp.context("a message arrived without its stamp")?;
                    ledger.arrive(stamp, delivery.queue, now_ns)?;
                    Method::BasicAck { delivery_tag: delivery.tag, multiple: false }.write_frame(CHANNEL, out);
                    self.poll_next(out);
                }
                Ok(())
            })?;
        }
        connection.flush()
    }

    /// Takes a frame, and returns the delivery that it completes.
    #[inline]
    fn assemble(&mut self, frame: Frame<'_>, out: &mut Vec<u8>) -> Result<Option<Delivery>> {
        match (frame.kind, &mut self.delivery) {
            (FrameKind::Heartbeat, _) => return Ok(None),
            (FrameKind::Method, _) => return self.handle(Method::decode(frame.payload)?, out).map(|()| None),
            (_, None) => bail!("the broker sent content without a method before it"),
            (FrameKind::Header, Some(delivery)) => {
                let ContentHeader { body_size, properties } = ContentHeader::parse(frame.payload)?;
                ensure!(
                    self.sizes.contains(&body_size),
                    "a body arrived with {body_size} bytes, which none was sent with"
                );
                delivery.body_left = body_size;
                if body_size < Stamp::LEN as u64
                    && let Some(Value::Bytes(stamp)) =
                        Properties::parse(properties)?.headers.and_then(|headers| headers.get(STAMP_HEADER))
                {
                    delivery.stamp = Stamp::read(stamp);
                }
            }
            (FrameKind::Body, Some(delivery)) => {
                if delivery.stamp.is_none() {
                    delivery.stamp = Stamp::read(frame.payload);
                }
                let left = delivery.body_left.checked_sub(frame.payload.len() as u64);
                delivery.body_left = left.context("a body is longer than its header says")?;
            }
        }
        Ok(self.delivery.take_if(|delivery| delivery.body_left == 0))
    }

    #[inline]
    fn handle(&mut self, method: Method<'_>, out: &mut Vec<u8>) -> Result<()> {
        let (tag, queue) = match method {
            Method::BasicDeliver { consumer_tag, delivery_tag, .. } if self.fanned_out => {
                let queue = str::from_utf8(consumer_tag).ok().and_then(|digits| digits.parse().ok());
                (delivery_tag, queue.context("a message arrived with an unknown consumer tag")?)
            }
            Method::BasicDeliver { delivery_tag, .. } => (delivery_tag, 0),
            Method::BasicGetOk { delivery_tag, .. } => {
                (delivery_tag, self.polled.get(self.asked).context("basic.get-ok came unasked")?.0)
            }
            Method::BasicGetEmpty => {
                self.poll_next(out);
                return Ok(());
            }
            other => return check_refusal(&other),
        };
        self.delivery = Some(Delivery { tag, queue, body_left: 0, stamp: None });
        Ok(())
    }

    #[inline]
    fn poll_next(&mut self, out: &mut Vec<u8>) {
        if !self.polled.is_empty() {
            self.asked = (self.asked + 1) % self.polled.len();
            Method::BasicGet { queue: self.polled[self.asked].1.as_bytes(), no_ack: false }.write_frame(CHANNEL, out);
        }
    }
}

/// Queues a `basic.consume` for each queue, with the queue's number as its tag.
pub fn subscribe(connection: &mut Connection, topology: &Topology, queues: Share) {
    for number in queues.iter() {
        connection.send(Method::BasicConsume {
            queue: topology.queue(number).as_bytes(),
            consumer_tag: number.to_string().as_bytes(),
            no_local: false,
            no_ack: false,
            exclusive: false,
            no_wait: false,
            arguments: Table::EMPTY,
        });
    }
}
