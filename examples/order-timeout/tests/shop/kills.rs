//! A rush of orders, some paid at random, while the shop and the broker are killed.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use order_timeout::demo::{Customer, Server, Stage};
use order_timeout::settings::Mechanism;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::{SHOP, stage};

const PORTABLE: [Mechanism; 3] = [Mechanism::QueueTtl, Mechanism::MessageTtl, Mechanism::DelayedExchange];
const SEATS: u32 = 10_000;
const FLAGS: [&str; 3] = ["--seats=10000", "--timeout=1s", "--sweep-every=2s"];
const POLL: Duration = Duration::from_millis(20);

#[tokio::test]
async fn ten_thousand_orders_on_schedules_survive_kills() -> Result<()> {
    survives_kills(stage(Mechanism::Schedule, &FLAGS).await?, 10_000).await
}

#[tokio::test]
async fn a_thousand_orders_on_each_portable_mechanism_survive_kills() -> Result<()> {
    try_join_all(PORTABLE.map(async |mechanism| survives_kills(stage(mechanism, &FLAGS).await?, 1_000).await)).await?;
    Ok(())
}

#[tokio::test]
#[ignore = "takes over a minute"]
async fn ten_thousand_orders_on_each_portable_mechanism_survive_kills() -> Result<()> {
    for mechanism in PORTABLE {
        survives_kills(stage(mechanism, &FLAGS).await?, 10_000).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs RABBITMQ_URL: a RabbitMQ with the delayed-message plugin"]
async fn the_portable_mechanisms_survive_kills_of_the_shop_on_rabbitmq() -> Result<()> {
    let url = std::env::var("RABBITMQ_URL").context("RABBITMQ_URL")?;
    for mechanism in PORTABLE {
        survives_kills(Stage::set(SHOP.into(), Some(&url), mechanism, &FLAGS).await?, 10_000).await?;
    }
    Ok(())
}

/// What a customer was told, which is what the database must say in the end.
struct Receipt {
    id: String,
    seat: u32,
    charged: bool,
}

struct Crowd<'a> {
    customer: &'a Customer,
    connections: Semaphore,
    placed: AtomicU32,
}

async fn survives_kills(mut stage: Stage, orders: u32) -> Result<()> {
    let database = rusqlite::Connection::open(&stage.database)?;
    let count = |filter: &str| -> Result<u32> {
        Ok(database.query_row(&format!("SELECT count(*) FROM orders WHERE {filter}"), [], |row| row.get(0))?)
    };
    let crowd = Crowd { customer: &stage.customer, connections: Semaphore::new(32), placed: AtomicU32::new(0) };
    let run = async {
        let visits = stream::iter(0..orders).map(|number| crowd.visit(number)).buffer_unordered(500).try_collect();
        let kills = kill_on_the_way(&mut stage.shop, stage.broker.as_mut(), &crowd.placed, orders);
        let (receipts, ()): (Vec<Receipt>, ()) = tokio::try_join!(visits, kills)?;
        while count("status = 'unpaid'")? > 0 {
            sleep(POLL).await;
        }
        anyhow::Ok(receipts)
    };
    // A busy machine may take any time over the whole, but never stands still.
    let standstill = async {
        let mut before = (0, 0);
        loop {
            sleep(Duration::from_secs(60)).await;
            let now = (count("true")?, count("status = 'unpaid'")?);
            ensure!(now != before, "stuck with {} orders placed and {} unpaid", now.0, now.1);
            before = now;
        }
    };
    let receipts = tokio::select! { receipts = run => receipts?, stuck = standstill => return stuck };

    assert_eq!(count("true")?, orders);
    let mut sold = HashSet::new();
    let mut look_up = database.prepare("SELECT seat, status FROM orders WHERE id = ?")?;
    for Receipt { id, seat, charged } in receipts {
        let stored: (u32, String) = look_up.query_row([&id], |row| row.try_into())?;
        assert_eq!(stored, (seat, if charged { "paid" } else { "cancelled" }.into()), "order {id}");
        assert!(!charged || sold.insert(seat), "seat {seat} was sold twice");
    }
    let unsold: Vec<u32> = (1..=SEATS).filter(|seat| !sold.contains(seat)).collect();
    assert!(stage.customer.free_seats().await? == unsold, "the free seats are not the unsold ones");

    // The sweep alone would pass all of the above, so see that the mechanism did its part.
    let (by_timer, by_sweep) = (count("settled_by = 'timer'")?, count("settled_by = 'sweep'")?);
    println!("{} paid; {by_timer} ended by their timer and {by_sweep} by the sweep", sold.len());
    assert!(by_timer > orders / 10, "{by_timer} orders ended by their timer and {by_sweep} by the sweep");
    assert!(count("status = 'paid' AND settled_by = 'timer'")? > 0, "no lost notice was made up for");
    Ok(())
}

impl Crowd<'_> {
    /// Tries seats at random until one is free. Then pays at once, pays at the deadline, or walks away.
    async fn visit(&self, number: u32) -> Result<Receipt> {
        let mut random = fastrand::Rng::with_seed(number.into());
        let (id, habit, notices) = (number.to_string(), random.u8(0..100), random.u8(0..=2));
        let connection = self.connections.acquire().await?;
        let mut seat = random.u32(1..=SEATS);
        let order = loop {
            match self.customer.place(&id, seat).await {
                Ok(Some(order)) => break order,
                Ok(None) => seat = random.u32(1..=SEATS),
                // The shop is down, and may or may not have committed the order.
                Err(_) => sleep(POLL).await,
            }
        };
        self.placed.fetch_add(1, Relaxed);
        if habit < 5 {
            drop(connection);
            let left_ms = order.due_ms - jiff::Timestamp::now().as_millisecond() + random.i64(-50..150);
            sleep(Duration::from_millis(left_ms.try_into().unwrap_or(0))).await;
        }
        let charged = habit < 30 && self.pay(&id, notices).await;
        Ok(Receipt { id, seat, charged })
    }

    /// The provider answers after it has told the shop, so a shop that is starting can make this time out.
    async fn pay(&self, id: &str, notices: u8) -> bool {
        loop {
            match self.customer.pay(id, notices).await {
                Ok(charged) => return charged,
                Err(error) => eprintln!("paying for order {id} again: {error:#}"),
            }
            sleep(POLL).await;
        }
    }
}

async fn kill_on_the_way(
    shop: &mut Server,
    mut broker: Option<&mut Server>,
    placed: &AtomicU32,
    orders: u32,
) -> Result<()> {
    let plan = [(15, true, false), (30, false, true), (50, true, true), (70, true, false), (85, false, true)];
    for (percent, kill_shop, kill_broker) in plan {
        while placed.load(Relaxed) < orders * percent / 100 {
            sleep(POLL).await;
        }
        let victims = [broker.as_deref_mut().filter(|_| kill_broker), kill_shop.then_some(&mut *shop)];
        let mut victims: Vec<&mut Server> = victims.into_iter().flatten().collect();
        try_join_all(victims.iter_mut().map(|victim| victim.kill())).await?;
        for victim in victims {
            victim.start_again().await?;
        }
    }
    Ok(())
}
