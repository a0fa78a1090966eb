//! The one-command demonstration. The tests use the same [`Stage`].

mod process;
mod stage;

use std::time::Instant;

use anyhow::{Context, Result};
pub use process::Server;
pub use stage::{Customer, Stage};

use crate::orders::{Order, Status, Trigger};
use crate::settings::Mechanism;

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
    say(format!("free seats: {:?}", customer.free_seats().await?));
    stage.shop.kill().await
}

fn describe(order: &Order) -> String {
    let status = match order.status {
        Status::Unpaid => "unpaid",
        Status::Paid => "paid",
        Status::Cancelled => "cancelled",
    };
    let cause = match order.settled_by {
        None => "its timer is running",
        Some(Trigger::Notice) => "the provider sent a notice",
        Some(Trigger::Timer) => "its timer fired and the shop asked the provider",
        Some(Trigger::Sweep) => "the sweep found it and the shop asked the provider",
    };
    format!("order {} is {status}: {cause}", order.id)
}
