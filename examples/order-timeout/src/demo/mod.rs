//! The one-command demonstration. The tests use the same [`Stage`].

mod process;
mod stage;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
pub use process::Server;
use reqwest::Method;
pub use stage::{Customer, Stage};

use crate::orders::{Order, Status, Trigger};
use crate::settings::Mechanism;
use crate::timers::EXCHANGE;

#[derive(clap::Args)]
pub struct Options {
    /// How the broker times an order
    #[arg(long, value_enum, default_value_t = Mechanism::Schedule)]
    mechanism: Mechanism,
    /// Use this running broker, which may be RabbitMQ, instead of starting one
    #[arg(long)]
    amqp_url: Option<String>,
}

pub async fn run(options: Options) -> Result<()> {
    let flags = ["--seats=4", "--timeout=3s"];
    let mut stage =
        Stage::set(std::env::current_exe()?, options.amqp_url.as_deref(), options.mechanism, &flags).await?;
    let customer = &stage.customer;
    let start = Instant::now();
    let say = |text: String| println!("{:4.1}s  {text}", start.elapsed().as_secs_f32());
    let try_seat_3 = async || {
        let answer = if customer.place("D", 3).await?.is_some() { "locked" } else { "refused" };
        say(format!("order D asks for seat 3: {answer}"));
        anyhow::Ok(())
    };

    println!("Four seats, and three seconds to pay.");
    for (id, seat) in [("A", 1), ("B", 2), ("C", 3)] {
        customer.place(id, seat).await?.context("the seat was taken")?;
        say(format!("order {id} locks seat {seat}"));
    }
    try_seat_3().await?;
    customer.pay("A", 1).await?;
    say(describe(&customer.order("A").await?));
    customer.pay("B", 0).await?;
    say("order B is paid at the provider, but the notice is lost".into());

    say("the shop is killed and started again".into());
    stage.shop.kill().await?;
    stage.shop.start_again().await?;

    for id in ["B", "C"] {
        say(describe(&customer.settled(id).await?));
    }
    let answer = if customer.pay("C", 1).await? { "accepted" } else { "refused" };
    say(format!("a late payment for order C: {answer}"));
    try_seat_3().await?;
    customer.pay("D", 1).await?;
    say(describe(&customer.order("D").await?));

    customer.place_as(Some("customer-7"), "E", 4).await?.context("the seat was taken")?;
    say("order E locks seat 4, and its customer closes their account".into());
    customer.close_account("customer-7").await?;
    say(describe(&customer.order("E").await?));
    if stage.broker.is_some() && options.mechanism == Mechanism::Schedule {
        outage(&stage, say).await?;
    }
    say(format!("free seats: {:?}", customer.free_seats().await?));
    stage.shop.kill().await
}

async fn outage(stage: &Stage, say: impl Fn(String)) -> Result<()> {
    let switch = async |action| stage.operate(Method::PUT, &format!("exchanges/%2F/{EXCHANGE}/{action}")).await;
    stage.fail_provider(u32::MAX).await?;
    switch("pause").await?;
    say("the provider is down, so an operator pauses all timeouts".into());
    stage.customer.place("F", 4).await?.context("the seat was taken")?;
    say("order F locks seat 4".into());
    tokio::time::sleep(Duration::from_secs(4)).await;
    say(describe(&stage.customer.order("F").await?));

    stage.fail_provider(1).await?;
    switch("resume").await?;
    say("the timeouts are resumed, but the provider fails once more, so the timer rests for a second".into());
    say(describe(&stage.customer.settled("F").await?));
    Ok(())
}

fn describe(order: &Order) -> String {
    let status = match order.status {
        Status::Unpaid => "unpaid",
        Status::Paid => "paid",
        Status::Cancelled => "cancelled",
    };
    let cause = match order.settled_by {
        None => "its timer has not fired",
        Some(Trigger::Notice) => "the provider sent a notice",
        Some(Trigger::Timer) => "its timer fired and the shop asked the provider",
        Some(Trigger::Customer) => "the shop asked the provider at once",
        Some(Trigger::Sweep) => "the sweep found it and the shop asked the provider",
    };
    format!("order {} is {status}: {cause}", order.id)
}
