//! A connection that speaks AMQP 1.0, with one session.

use anyhow::{Result, bail, ensure};
use duemq_sections::{Binary, Item, Symbol, Text};
use duemq_wire::printable;
use duemq_wire10::{
    AMQP_HEADER, Begin, Close, Detach, End, Error, Open, SASL_HEADER, SaslInit, SaslOutcome, write_frame,
    write_sasl_frame,
};

use super::inbox::FRAME_MAX;
use super::{Broker, Connection};

pub const SESSION: u16 = 0;
/// The session's window in both directions, which is never in the way.
pub const WINDOW: u32 = 1 << 30;

/// A performative's descriptor, its fields, and the payload after it.
pub type Performative<'a> = (u64, Item<'a>, &'a [u8]);

impl Connection {
    pub(super) fn begin_session(&mut self, broker: &Broker) -> Result<()> {
        self.exchange_headers(SASL_HEADER)?;
        let init = SaslInit { mechanism: Symbol(b"PLAIN"), initial_response: Some(Binary(&broker.login)) };
        write_sasl_frame(&mut self.outbox, init);
        let code = self.await_performative(SaslOutcome::CODE, |fields| Ok(SaslOutcome::read(fields)?.code))?;
        ensure!(code == 0, "the broker refused the login");
        self.exchange_headers(AMQP_HEADER)?;
        let hostname = [b"vhost:", &broker.vhost[..]].concat();
        let (container_id, hostname) = (Text(b"duemq perf"), Some(Text(&hostname)));
        let open = Open { container_id, hostname, max_frame_size: Some(FRAME_MAX), ..Open::default() };
        write_frame(&mut self.outbox, 0, open);
        let offered = self.await_performative(Open::CODE, |fields| Ok(Open::read(fields)?.max_frame_size))?;
        self.frame_max = offered.unwrap_or(FRAME_MAX).min(FRAME_MAX);
        write_frame(
            &mut self.outbox,
            SESSION,
            Begin { incoming_window: WINDOW, outgoing_window: WINDOW, ..Begin::default() },
        );
        Ok(())
    }

    fn exchange_headers(&mut self, header: [u8; 8]) -> Result<()> {
        self.outbox.extend_from_slice(&header);
        self.write_all()?;
        loop {
            match self.inbox.next_header() {
                Some(answer) if answer == header => return Ok(()),
                Some(_) => bail!("the answer is not AMQP 1.0"),
                None => self.await_input()?,
            }
        }
    }

    /// Writes what is queued, and skips frames until one has this descriptor.
    pub fn await_performative<T>(&mut self, wanted: u64, read: impl Fn(Item) -> Result<T>) -> Result<T> {
        self.write_all()?;
        loop {
            while let Some(frame) = self.inbox.next_session_frame()? {
                match Item::split_described(frame.body) {
                    Ok((code, fields, _)) if code == wanted => return read(fields),
                    Ok((code, fields, _)) => check_ending(code, fields)?,
                    Err(_) => ensure!(frame.body.is_empty(), "the answer is not AMQP 1.0"),
                }
            }
            self.await_input()?;
        }
    }

    /// Hands each performative that has been read to `handle`, with the outbox for its answer.
    #[inline]
    pub fn each_performative(
        &mut self,
        mut handle: impl FnMut(Performative, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        while let Some(frame) = self.inbox.next_session_frame()? {
            if !frame.body.is_empty() {
                let performative = Item::split_described(frame.body)?;
                check_ending(performative.0, performative.1)?;
                handle(performative, &mut self.outbox)?;
            }
        }
        Ok(())
    }

    pub(super) fn close_session(&mut self) -> Result<()> {
        write_frame(&mut self.outbox, SESSION, End::default());
        self.await_performative(End::CODE, |_| Ok(()))?;
        write_frame(&mut self.outbox, 0, Close::default());
        self.await_performative(Close::CODE, |_| Ok(()))
    }
}

/// Fails if the broker ends a link, the session or the connection with this performative.
#[inline]
fn check_ending(code: u64, fields: Item) -> Result<()> {
    let (what, error) = match code {
        Detach::CODE => ("a link", Detach::read(fields)?.error),
        End::CODE => ("the session", End::read(fields)?.error),
        Close::CODE => ("the connection", Close::read(fields)?.error),
        _ => return Ok(()),
    };
    let Error { condition: Symbol(condition), description, .. } = error.unwrap_or_default();
    bail!("the broker ended {what}: {} {}", printable(condition), printable(description.unwrap_or_default().0))
}
