//! A publisher and a consumer on links of AMQP 1.0. They do what those of AMQP 0-9-1 do.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use duemq_sections::{Item, Text, code, queue_address};
use duemq_wire10::{
    Attach, Begin, Destination, Disposition, Flow, RECEIVER, SENDER, Source, State, Target, Transfer, UNSETTLED,
    write_frame,
};

use super::confirms::Confirms;
use super::feed::Feed;
use super::ledger::{Ledger, Stamp};
use crate::client::{Connection, Performative, SESSION, WINDOW};
use crate::shape::Shape;
use crate::topology::{Share, Topology};

/// Room in a frame for all but the body and the extra headers, and for each of those.
const OVERHEAD: (usize, usize) = (1024, 40);

pub fn check_shape(shape: &Shape, frame_max: u32) -> Result<()> {
    ensure!(
        shape.transaction == 0 && !shape.get && !shape.redeclare,
        "--transaction, --get and --redeclare are not for AMQP 1.0"
    );
    let most = (frame_max as usize).saturating_sub(OVERHEAD.0 + OVERHEAD.1 * usize::from(shape.headers));
    ensure!(
        shape.size >= Stamp::LEN && shape.size + shape.size_spread <= most,
        "over AMQP 1.0, --size goes from {} to {most}",
        Stamp::LEN
    );
    Ok(())
}

fn attach<'a>(handle: u32, role: bool, name: &'a str, address: Option<&'a str>) -> Attach<'a> {
    let address = address.map(|address| Text(address.as_bytes()));
    let (source, target) = if role == SENDER { (None, address) } else { (address, None) };
    Attach {
        name: Text(name.as_bytes()),
        handle,
        role,
        snd_settle_mode: Some(UNSETTLED),
        source: Some(Source { address: source, ..Source::default() }),
        target: Some(Destination::Target(Target { address: target, ..Target::default() })),
        initial_delivery_count: (role == SENDER).then_some(0),
        ..Attach::default()
    }
}

/// It passes over the other sections unread, as the consumer of AMQP 0-9-1 does with properties.
#[inline]
fn body_of(mut sections: &[u8]) -> Result<&[u8]> {
    loop {
        let (descriptor, value, rest) = Item::split_described(sections).context("a message has no data section")?;
        match value.as_binary() {
            Some(body) if descriptor == u64::from(code::DATA) => return Ok(body),
            _ => sections = rest,
        }
    }
}

pub struct LinkPublisher {
    targets: Share,
    window: u64,
    sent: u64,
    confirms: Confirms,
    /// The counts of messages at which the link's credit and the session's window end. A message is one frame.
    limits: [u32; 2],
}

impl LinkPublisher {
    /// With several targets, each message says where it goes.
    pub fn start(connection: &mut Connection, shape: &Shape, topology: &Topology, targets: Share) -> Result<Self> {
        let address = (topology.targets() == 1).then(|| topology.address(&topology.routing_key(0)));
        write_frame(&mut connection.outbox, SESSION, attach(0, SENDER, "publisher", address.as_deref()));
        let flow = connection.await_performative(Flow::CODE, |fields| Ok(Flow::read(fields)?))?;
        let mut publisher =
            Self { targets, window: shape.window, sent: 0, confirms: Confirms::default(), limits: [0; 2] };
        publisher.follow(&flow);
        Ok(publisher)
    }

    /// Reads once and writes once. Returns whether another turn could do more without waiting.
    pub fn turn(&mut self, connection: &mut Connection, feed: &mut Feed, ledger: &mut Ledger) -> Result<bool> {
        if connection.is_readable() && connection.read()? {
            let before = self.confirms.count();
            connection.each_performative(|performative, _| self.handle(performative))?;
            if self.confirms.count() > before {
                feed.progress.add(self.confirms.count() - before, ledger.now_ns());
            }
        }
        connection.flush()?;
        if self.credit() == 0 || !connection.is_clear() {
            return Ok(false);
        }
        let published = feed.publish(connection, ledger, self.credit(), self.targets, self.sent)?;
        self.sent += published;
        connection.flush()?;
        Ok(published > 0 && self.credit() > 0)
    }

    fn credit(&self) -> u64 {
        let left = self.limits.map(|limit| (limit.wrapping_sub(self.sent as u32) as i32).max(0) as u64);
        left.into_iter().fold(self.window - (self.sent - self.confirms.count()), u64::min)
    }

    fn follow(&mut self, flow: &Flow) {
        let end = |start: Option<u32>, more: u32| start.unwrap_or(0).wrapping_add(more.min(WINDOW));
        if let Some(credit) = flow.link_credit {
            self.limits[0] = end(flow.delivery_count, credit);
        }
        self.limits[1] = end(flow.next_incoming_id, flow.incoming_window);
    }

    fn handle(&mut self, (code, fields, _): Performative) -> Result<()> {
        match code {
            Flow::CODE => self.follow(&Flow::read(fields)?),
            Disposition::CODE => match Disposition::read(fields)? {
                Disposition { first, last, state: Some(State::Accepted), .. } => {
                    // Delivery ids count from 0 and wrap. Confirms count from 1.
                    let tag = |id: u32| (self.sent + 1).checked_sub((self.sent as u32).wrapping_sub(id).into());
                    let range = tag(first).zip(tag(last.unwrap_or(first))).filter(|(_, last)| *last <= self.sent);
                    let (first, last) = range.context("the broker accepted a message that was not sent")?;
                    self.confirms.confirm_range(first..=last);
                }
                Disposition { state: Some(State::Released), .. } => {
                    bail!("the broker released a message: it had no route, or was a cancel that found nothing")
                }
                _ => bail!("the broker rejected a message; is a queue or disk full?"),
            },
            _ => {}
        }
        Ok(())
    }
}

pub struct LinkConsumer {
    sizes: RangeInclusive<usize>,
    fanned_out: bool,
    /// Its prefetch. Credit is renewed once half is used.
    credit: u32,
    next_incoming_id: u32,
    /// By handle: the queue's number, how many messages it has sent, and that count at the last flow.
    links: Vec<(u32, u32, u32)>,
}

impl LinkConsumer {
    /// Attaches its links, and queues the credit that starts the deliveries.
    pub fn start(connection: &mut Connection, shape: &Shape, topology: &Topology, queues: Share) -> Result<Self> {
        let mut consumer = Self {
            sizes: shape.size..=shape.size + shape.size_spread,
            fanned_out: shape.copies() > 1,
            credit: if shape.prefetch == 0 { WINDOW } else { shape.prefetch.into() },
            next_incoming_id: connection.await_performative(Begin::CODE, |it| Ok(Begin::read(it)?.next_outgoing_id))?,
            links: Vec::new(),
        };
        for (handle, number) in (0..).zip(queues.iter()) {
            let address = queue_address(topology.queue(number).as_bytes());
            write_frame(&mut connection.outbox, SESSION, attach(handle, RECEIVER, &address, Some(&address)));
            let count =
                connection.await_performative(Attach::CODE, |it| Ok(Attach::read(it)?.initial_delivery_count))?;
            consumer.links.push((number, count.unwrap_or(0), 0));
        }
        (0..queues.count).for_each(|handle| consumer.renew(handle, &mut connection.outbox));
        Ok(consumer)
    }

    fn renew(&mut self, handle: u32, out: &mut Vec<u8>) {
        let (_, count, renewed_at) = &mut self.links[handle as usize];
        *renewed_at = *count;
        let flow = Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: WINDOW,
            outgoing_window: WINDOW,
            handle: Some(handle),
            delivery_count: Some(*count),
            link_credit: Some(self.credit),
            ..Flow::default()
        };
        write_frame(out, SESSION, flow);
    }

    /// Reads once, and accepts each message with a frame of its own.
    pub fn turn(&mut self, connection: &mut Connection, ledger: &mut Ledger) -> Result<()> {
        if connection.is_readable() && connection.read()? {
            let now_ns = ledger.now_ns();
            connection.each_performative(|(code, fields, payload), out| {
                if code != Transfer::CODE {
                    return Ok(());
                }
                let Transfer { handle, delivery_id, .. } = Transfer::read(fields)?;
                let (first, body) = (delivery_id.context("a message came in parts")?, body_of(payload)?);
                ensure!(
                    self.sizes.contains(&body.len()),
                    "a body arrived with {} bytes, which none was sent with",
                    body.len()
                );
                let (queue, count, renewed_at) =
                    self.links.get_mut(handle as usize).context("a message came on an unknown link")?;
                let stamp = Stamp::read(body).context("a message arrived without its stamp")?;
                ledger.arrive(stamp, if self.fanned_out { *queue } else { 0 }, now_ns)?;
                (*count, self.next_incoming_id) = (count.wrapping_add(1), self.next_incoming_id.wrapping_add(1));
                let state = Some(State::Accepted);
                write_frame(out, SESSION, Disposition { role: RECEIVER, first, last: None, settled: true, state });
                if count.wrapping_sub(*renewed_at) >= self.credit.div_ceil(2) {
                    self.renew(handle, out);
                }
                Ok(())
            })?;
        }
        connection.flush()
    }
}
