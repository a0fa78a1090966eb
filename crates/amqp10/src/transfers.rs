//! A session's transfers: the windows in both directions, and the deliveries that wait for room or for their outcome.

use std::collections::VecDeque;

use duemq_core::Window;
use duemq_core::consuming::Receipt;
use duemq_sections::{Binary, Encode};
use duemq_session::{Context, Writer};
use duemq_store::BatchIndex;
use duemq_wire10::{Begin, Flow, Transfer, begin_frame, end_frame, write_frame};

use crate::fault::{Result, fail};

/// A client that sends too fast is not read from, so this window only has to be wide enough never to be in its way.
const INCOMING_WINDOW: u32 = 1 << 20;
/// No head of a transfer is longer.
const TRANSFER_HEAD_BYTES: usize = 48;
/// What may wait for a client's window in answers to its own requests.
const MOST_WITHHELD_ANSWER_BYTES: usize = 1 << 20;

/// In transfer frames.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    pub next_incoming_id: u32,
    pub incoming_window: u32,
    pub next_outgoing_id: u32,
    pub remote_incoming_window: u32,
    pub remote_outgoing_window: u32,
}

/// What a flow says about a link.
#[derive(Clone, Copy)]
pub(crate) struct LinkFlow {
    pub handle: u32,
    pub delivery_count: u32,
    pub credit: u32,
    pub available: Option<u32>,
    pub drain: bool,
}

/// What a delivery needs beside its message.
#[derive(Clone, Copy)]
pub(crate) struct Sending {
    pub handle: u32,
    /// `None` if it is sent settled.
    pub receipt: Option<Receipt>,
    /// The client must not see it before this batch is committed.
    pub after: BatchIndex,
    /// Whether it answers a request, so that the core has not limited how many there are.
    pub is_answer: bool,
    /// 0 means no limit.
    pub max_message_size: u64,
}

/// What waits for the client's window, or behind something that does.
enum Withheld {
    Message { sending: Sending, bytes: Vec<u8>, sent: usize },
    Flow(LinkFlow),
}

impl Withheld {
    fn handle(&self) -> u32 {
        match self {
            Self::Message { sending, .. } => sending.handle,
            Self::Flow(flow) => flow.handle,
        }
    }

    /// Its memory, and how much of that is for an answer.
    fn memory(&self) -> (usize, usize) {
        let (bytes, is_answer) = match self {
            Self::Message { sending, bytes, .. } => (size_of::<Self>() + bytes.len(), sending.is_answer),
            Self::Flow(_) => (size_of::<Self>(), true),
        };
        (bytes, if is_answer { bytes } else { 0 })
    }
}

pub(crate) struct Transfers {
    pub channel: u16,
    pub windows: Windows,
    /// By their delivery ids, which do not wrap here. Each has the handle of its link.
    pub unsettled: Window<(u32, Receipt)>,
    next_delivery: u64,
    /// The largest frame that the client takes.
    frame_max: usize,
    withheld: VecDeque<Withheld>,
    withheld_answer_bytes: usize,
}

impl Transfers {
    pub fn new(channel: u16, frame_max: u32, begin: &Begin) -> Self {
        let windows = Windows {
            next_incoming_id: begin.next_outgoing_id,
            incoming_window: INCOMING_WINDOW,
            next_outgoing_id: 0,
            remote_incoming_window: begin.incoming_window,
            remote_outgoing_window: begin.outgoing_window,
        };
        let (unsettled, next_delivery, withheld, withheld_answer_bytes) = Default::default();
        Self {
            channel,
            windows,
            unsettled,
            next_delivery,
            frame_max: frame_max as usize,
            withheld,
            withheld_answer_bytes,
        }
    }

    /// Sends a performative once `after` is committed.
    pub fn say(&self, writer: &mut Writer, after: BatchIndex, performative: impl Encode) {
        writer.answer(after, |out| write_frame(out, self.channel, performative));
    }

    /// Tells the client the windows, and opens the broker's wide again.
    pub fn send_flow(&mut self, writer: &mut Writer, link: Option<LinkFlow>) {
        self.windows.incoming_window = INCOMING_WINDOW;
        let flow = Flow {
            next_incoming_id: Some(self.windows.next_incoming_id),
            incoming_window: INCOMING_WINDOW,
            next_outgoing_id: self.windows.next_outgoing_id,
            outgoing_window: u32::MAX,
            handle: link.map(|it| it.handle),
            delivery_count: link.map(|it| it.delivery_count),
            link_credit: link.map(|it| it.credit),
            available: link.and_then(|it| it.available),
            drain: link.is_some_and(|it| it.drain),
            echo: false,
        };
        self.say(writer, BatchIndex::default(), flow);
    }

    /// For a link on which the broker sends, so that the flow comes after the deliveries that it counts.
    pub fn send_flow_in_turn(&mut self, writer: &mut Writer, flow: LinkFlow) {
        match self.withheld.is_empty() {
            true => self.send_flow(writer, Some(flow)),
            false => self.withhold(writer, Withheld::Flow(flow)),
        }
    }

    /// To be called for each transfer frame of the client's, once it is handled.
    #[inline]
    pub fn count_incoming(&mut self, writer: &mut Writer) {
        self.windows.next_incoming_id = self.windows.next_incoming_id.wrapping_add(1);
        self.windows.incoming_window -= 1;
        if self.windows.incoming_window <= INCOMING_WINDOW / 2 {
            self.send_flow(writer, None);
        }
    }

    /// Takes in the client's windows, and sends what they have room for.
    pub fn follow(&mut self, writer: &mut Writer, flow: &Flow) -> Result {
        let (seen, next) = (flow.next_incoming_id.unwrap_or(0), self.windows.next_outgoing_id);
        let on_the_way = next.wrapping_sub(seen);
        if on_the_way > u32::MAX / 2 {
            fail!(Session, "session:window-violation", "next-incoming-id {seen} leads next-outgoing-id {next}");
        }
        self.windows.remote_incoming_window = flow.incoming_window.saturating_sub(on_the_way);
        self.windows.remote_outgoing_window = flow.outgoing_window;
        self.send_withheld(writer);
        self.check_room_for_answers()
    }

    pub fn check_room_for_answers(&self) -> Result {
        if self.withheld_answer_bytes > MOST_WITHHELD_ANSWER_BYTES {
            fail!(Session, "resource-limit-exceeded", "too many answers wait for the session's incoming-window");
        }
        Ok(())
    }

    /// The key in [`Self::unsettled`] for a delivery id. It is negative for one before the first.
    #[inline]
    pub fn key_of(&self, delivery_id: u32) -> i64 {
        self.next_delivery as i64 + i64::from(delivery_id.wrapping_sub(self.next_delivery as u32) as i32)
    }

    /// Sends the message that `write` appends. Gives its size instead if that is too large for the link.
    #[inline(always)]
    pub fn send(&mut self, writer: &mut Writer, sending: Sending, write: impl FnOnce(&mut Vec<u8>)) -> Option<usize> {
        // Nearly always it goes in one frame, and then it is written where it stays.
        let out = writer.buffer(sending.after);
        let start = self.begin_transfer(out, sending, true, false);
        let message_start = out.len();
        write(out);
        let size = out.len() - message_start;
        if sending.max_message_size > 0 && size as u64 > sending.max_message_size {
            out.truncate(start);
            return Some(size);
        }
        let has_room = self.withheld.is_empty() && self.windows.remote_incoming_window > 0;
        if has_room && !sending.is_answer && out.len() - start <= self.frame_max {
            end_frame(out, start);
            self.count_outgoing(sending, true);
        } else {
            let bytes = out[message_start..].to_vec();
            out.truncate(start);
            self.withhold(writer, Withheld::Message { sending, bytes, sent: 0 });
            self.send_withheld(writer);
        }
        None
    }

    #[inline(always)]
    fn begin_transfer(&self, out: &mut Vec<u8>, sending: Sending, is_first: bool, more: bool) -> usize {
        let id = self.next_delivery as u32;
        let tag = id.to_be_bytes();
        let transfer = Transfer {
            handle: sending.handle,
            delivery_id: is_first.then_some(id),
            delivery_tag: is_first.then_some(Binary(&tag)),
            message_format: is_first.then_some(0),
            settled: Some(sending.receipt.is_none()),
            more,
            ..Transfer::default()
        };
        begin_frame(out, self.channel, transfer)
    }

    #[inline(always)]
    fn count_outgoing(&mut self, sending: Sending, is_first: bool) {
        self.windows.next_outgoing_id = self.windows.next_outgoing_id.wrapping_add(1);
        self.windows.remote_incoming_window -= 1;
        if is_first {
            if let Some(receipt) = sending.receipt {
                self.unsettled.push(self.next_delivery, (sending.handle, receipt));
            }
            self.next_delivery += 1;
        }
    }

    fn withhold(&mut self, writer: &mut Writer, withheld: Withheld) {
        let (bytes, of_answer) = withheld.memory();
        *writer.withheld_bytes() += bytes;
        self.withheld_answer_bytes += of_answer;
        self.withheld.push_back(withheld);
    }

    fn forget(&mut self, writer: &mut Writer, withheld: &Withheld) {
        let (bytes, of_answer) = withheld.memory();
        *writer.withheld_bytes() -= bytes;
        self.withheld_answer_bytes -= of_answer;
    }

    fn send_withheld(&mut self, writer: &mut Writer) {
        while let Some(mut first) = self.withheld.pop_front() {
            match &mut first {
                Withheld::Flow(flow) => self.send_flow(writer, Some(*flow)),
                Withheld::Message { sending, bytes, sent } => {
                    while *sent < bytes.len() && self.windows.remote_incoming_window > 0 {
                        *sent += self.send_part(writer, *sending, &bytes[*sent..], *sent == 0);
                    }
                    if *sent < bytes.len() {
                        return self.withheld.push_front(first);
                    }
                }
            }
            self.forget(writer, &first);
        }
    }

    /// Sends one frame with the start of `rest`, and says how much of it that was.
    fn send_part(&mut self, writer: &mut Writer, sending: Sending, rest: &[u8], is_first: bool) -> usize {
        let part = &rest[..rest.len().min(self.frame_max - TRANSFER_HEAD_BYTES)];
        let write = |out: &mut Vec<u8>| {
            let start = self.begin_transfer(out, sending, is_first, part.len() < rest.len());
            out.extend_from_slice(part);
            end_frame(out, start);
        };
        if sending.is_answer {
            writer.answer(sending.after, write)
        } else {
            write(writer.buffer(sending.after))
        }
        self.count_outgoing(sending, is_first);
        part.len()
    }

    /// Forgets the deliveries of one link or of all, and gives those that the core has to take back.
    pub fn take_back(&mut self, context: &mut Context, handle: Option<u32>, has_unsettled: bool) -> Vec<Receipt> {
        let (is_chosen, mut receipts) = (|own: u32| handle.is_none_or(|handle| handle == own), Vec::new());
        context.core.charge((self.withheld.len() + if has_unsettled { self.unsettled.len() } else { 0 }) / 16);
        let writer = &mut context.writer;
        if has_unsettled {
            let chosen = self.unsettled.iter().filter(|(_, (own, _))| is_chosen(*own));
            let keys: Vec<_> = chosen.map(|(key, _)| key).collect();
            receipts.extend(keys.into_iter().filter_map(|key| self.unsettled.remove(key)).map(|(_, receipt)| receipt));
        }
        for withheld in std::mem::take(&mut self.withheld) {
            if !is_chosen(withheld.handle()) {
                self.withheld.push_back(withheld);
                continue;
            }
            self.forget(writer, &withheld);
            if let Withheld::Message { sending, sent: 0, .. } = withheld {
                receipts.extend(sending.receipt);
            }
        }
        self.send_withheld(writer);
        receipts
    }
}
