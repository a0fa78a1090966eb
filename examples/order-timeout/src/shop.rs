//! The shop's rules.
//!
//! The provider decides whether an order was paid, and the database records it. A timer or a payment notice is only
//! a reason to look, so either may come twice, late or never.

use anyhow::{Result, bail};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;

use crate::orders::{CustomerId, Order, OrderId, Orders, Status, Trigger};
use crate::payments::{Payment, Payments};
use crate::settings::Settings;
use crate::timers::Timers;

/// The most orders that one sweep takes on. The rest wait for the next.
const SWEEP_LIMIT: u32 = 10_000;
const SWEEP_CONCURRENCY: usize = 16;

pub struct Shop {
    pub settings: Settings,
    pub orders: Orders,
    pub timers: Timers,
    payments: Payments,
}

pub enum Placement {
    Placed(Order),
    /// The same request was made before.
    Repeated(Order),
    IdTaken,
    SeatTaken,
    NoSuchSeat,
}

impl Shop {
    pub fn open(settings: Settings) -> Result<Shop> {
        Ok(Shop {
            orders: Orders::open(&settings.database)?,
            timers: Timers::new(settings.clone()),
            payments: Payments::new(settings.provider_url.clone())?,
            settings,
        })
    }

    /// Locks a seat and starts the time to pay.
    pub async fn place(&self, id: &OrderId, seat: u32, customer: Option<CustomerId>) -> Result<Placement> {
        if !(1..=self.settings.seats).contains(&seat) {
            return Ok(Placement::NoSuchSeat);
        }
        let due = Timestamp::now().checked_add(self.settings.timeout)?;
        let Some(order) = self.orders.insert(id.clone(), seat, due.as_millisecond(), customer.clone()).await? else {
            return Ok(match self.orders.get(id.clone()).await? {
                Some(order) if order.seat == seat => Placement::Repeated(order),
                Some(_) => Placement::IdTaken,
                None => Placement::SeatTaken,
            });
        };
        // The order is committed. A crash here, or a broker that is down, leaves it without a timer.
        if let Err(error) = self.timers.start(id, customer.as_ref()).await {
            eprintln!("order {id} may have no timer, so it is left to the sweep: {error:#}");
        }
        Ok(Placement::Placed(order))
    }

    /// Acts on a payment notice. Anyone can send one, so the provider is asked whether it is true.
    pub async fn check_payment(&self, id: &OrderId) -> Result<()> {
        if self.payments.look_up(id).await? == Payment::Paid {
            self.orders.settle(id.clone(), Status::Paid, Trigger::Notice).await?;
            if let Err(error) = self.timers.cancel(id).await {
                eprintln!("order {id} may keep its timer, which will find it paid: {error:#}");
            }
        }
        Ok(())
    }

    /// Ends all of a customer's unpaid orders now. One message takes back their timers.
    pub async fn close_account(&self, customer: &CustomerId) -> Result<()> {
        for order in self.orders.unpaid_of(customer.clone()).await? {
            self.end(&order.id, Trigger::Customer).await?;
        }
        if let Err(error) = self.timers.cancel_all_of(customer).await {
            eprintln!("customer {} may keep timers, which will find nothing to do: {error:#}", customer.as_str());
        }
        Ok(())
    }

    /// Ends an order if it is unpaid and its time is up. After a failure it stays unpaid.
    pub async fn expire(&self, id: &OrderId, by: Trigger) -> Result<()> {
        let now_ms = Timestamp::now().as_millisecond();
        let order = self.orders.get(id.clone()).await?;
        if !order.is_some_and(|order| order.status == Status::Unpaid && order.due_ms <= now_ms) {
            return Ok(());
        }
        self.end(id, by).await
    }

    async fn end(&self, id: &OrderId, by: Trigger) -> Result<()> {
        let status = match self.payments.close(id).await? {
            Payment::Paid => Status::Paid,
            Payment::Closed => Status::Cancelled,
            Payment::Open => bail!("the provider left the payment open"),
        };
        self.orders.settle(id.clone(), status, by).await
    }

    /// Expires the orders that their timers missed: those overdue by more than the time between sweeps.
    pub async fn sweep(&self) -> Result<()> {
        let cutoff = Timestamp::now().checked_sub(self.settings.sweep_every)?;
        let overdue = self.orders.overdue(cutoff.as_millisecond(), SWEEP_LIMIT).await?;
        stream::iter(&overdue)
            .for_each_concurrent(SWEEP_CONCURRENCY, |Order { id, .. }| async move {
                if let Err(error) = self.expire(id, Trigger::Sweep).await {
                    eprintln!("order {id} is overdue and left to the next sweep: {error:#}");
                }
            })
            .await;
        Ok(())
    }
}
