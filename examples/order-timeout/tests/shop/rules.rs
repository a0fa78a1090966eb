//! One fault at a time.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::{Channel, Connection};
use order_timeout::demo::Stage;
use order_timeout::orders::{Status, Trigger};
use order_timeout::settings::Mechanism;
use order_timeout::timers::{EXCHANGE, TIMEOUT_KEY};
use reqwest::Method;
use tokio::time::timeout;

use crate::{SHOP, stage};

async fn channel(stage: &Stage) -> Result<Channel> {
    let url = stage.broker.as_ref().context("no broker")?.url.as_str();
    Ok(Connection::connect(url, Default::default()).await?.create_channel().await?)
}

async fn outcome(stage: &Stage, id: &str) -> Result<(Status, Trigger)> {
    let order = stage.customer.settled(id).await?;
    Ok((order.status, order.settled_by.context("settled by nothing")?))
}

#[tokio::test]
async fn the_demo_shows_orders_being_paid_and_expiring() -> Result<()> {
    let demo = tokio::process::Command::new(SHOP).arg("demo").output().await?;
    let story = String::from_utf8(demo.stdout)?;
    assert!(demo.status.success(), "{story}{}", String::from_utf8_lossy(&demo.stderr));
    for line in [
        "order D asks for seat 3: refused",
        "order A is paid: the provider sent a notice",
        "order B is paid: its timer fired",
        "order C is cancelled: its timer fired",
        "a late payment for order C: refused",
        "order D asks for seat 3: locked",
        "order E is cancelled",
        "order F is unpaid",
        "order F is cancelled: its timer fired",
        "free seats: [4]",
    ] {
        assert!(story.contains(line), "{line:?} is missing from\n{story}");
    }
    Ok(())
}

#[tokio::test]
async fn payment_removes_the_schedule() -> Result<()> {
    let stage = stage(Mechanism::Schedule, &["--timeout=3s"]).await?;
    let channel = channel(&stage).await?;
    channel.queue_declare("copies".into(), QueueDeclareOptions::durable(), Default::default()).await?;
    channel
        .queue_bind("copies".into(), EXCHANGE.into(), TIMEOUT_KEY.into(), Default::default(), Default::default())
        .await?;
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let mut copies = channel.basic_consume("copies".into(), "".into(), no_ack, Default::default()).await?;

    stage.customer.place("paid", 1).await?;
    stage.customer.pay("paid", 1).await?;
    stage.customer.place("unpaid", 2).await?;
    let first = timeout(Duration::from_secs(60), copies.next()).await?.context("the consumer ended")??;
    assert_eq!(first.data, b"unpaid");
    Ok(())
}

#[tokio::test]
async fn closing_an_account_ends_its_orders_and_their_timers_and_no_others() -> Result<()> {
    let stage = stage(Mechanism::Schedule, &[]).await?;
    for (account, id, seat) in [("leaves", "A", 1), ("leaves", "B", 2), ("stays", "C", 3)] {
        stage.customer.place_as(Some(account), id, seat).await?;
    }
    stage.customer.pay("B", 0).await?;
    stage.customer.close_account("leaves").await?;
    assert_eq!(outcome(&stage, "A").await?, (Status::Cancelled, Trigger::Customer));
    assert_eq!(outcome(&stage, "B").await?, (Status::Paid, Trigger::Customer));
    let pending = stage.operate(Method::GET, &format!("schedules/%2F/{EXCHANGE}")).await?;
    let ids: Vec<_> = pending["items"].as_array().context("no list")?.iter().map(|item| &item["id"]).collect();
    assert_eq!(ids, ["sweep", "order-C"]);
    Ok(())
}

#[tokio::test]
async fn a_timer_rests_and_comes_again_if_the_provider_fails() -> Result<()> {
    let stage = stage(Mechanism::Schedule, &["--timeout=100ms", "--sweep-every=1h"]).await?;
    stage.fail_provider(1).await?;
    let order = stage.customer.place("A", 1).await?.context("refused")?;
    assert_eq!(outcome(&stage, "A").await?, (Status::Cancelled, Trigger::Timer));
    assert!(jiff::Timestamp::now().as_millisecond() >= order.due_ms + 1000);
    Ok(())
}

#[tokio::test]
async fn an_order_that_never_got_a_timer_is_swept() -> Result<()> {
    let mut stage = stage(Mechanism::Schedule, &["--seats=1", "--timeout=1s", "--sweep-every=200ms"]).await?;
    let broker = stage.broker.as_mut().context("no broker")?;
    broker.kill().await?;
    stage.customer.place("A", 1).await?.context("refused")?;
    stage.shop.kill().await?;
    broker.start_again().await?;
    stage.shop.start_again().await?;
    assert_eq!(outcome(&stage, "A").await?, (Status::Cancelled, Trigger::Sweep));
    assert_eq!(stage.customer.free_seats().await?, [1]);
    Ok(())
}

#[tokio::test]
async fn the_shop_reconnects_and_a_timer_outlives_the_broker() -> Result<()> {
    let mut stage = stage(Mechanism::Schedule, &["--timeout=1s", "--sweep-every=1h"]).await?;
    stage.customer.place("A", 1).await?;
    let broker = stage.broker.as_mut().context("no broker")?;
    broker.kill().await?;
    broker.start_again().await?;
    assert_eq!(outcome(&stage, "A").await?, (Status::Cancelled, Trigger::Timer));
    Ok(())
}

#[tokio::test]
async fn repeated_early_and_garbled_timers_change_nothing() -> Result<()> {
    let stage = stage(Mechanism::QueueTtl, &["--seats=2", "--timeout=2s"]).await?;
    stage.customer.place("old", 1).await?;
    assert_eq!(outcome(&stage, "old").await?, (Status::Cancelled, Trigger::Timer));
    stage.customer.place("new", 1).await?.context("the seat was not released")?;
    stage.customer.pay("new", 2).await?;
    let early = stage.customer.place("early", 2).await?.context("refused")?;

    let channel = channel(&stage).await?;
    for body in [&b"old"[..], b"new", b"early", b"unknown", b"\xff/.."] {
        channel
            .basic_publish(EXCHANGE.into(), TIMEOUT_KEY.into(), Default::default(), body, Default::default())
            .await?;
    }
    assert_eq!(outcome(&stage, "early").await?, (Status::Cancelled, Trigger::Timer));
    assert!(jiff::Timestamp::now().as_millisecond() >= early.due_ms);
    assert_eq!(outcome(&stage, "new").await?, (Status::Paid, Trigger::Notice));
    assert_eq!(stage.customer.free_seats().await?, [2]);
    Ok(())
}

#[tokio::test]
async fn requests_are_checked_and_safe_to_repeat() -> Result<()> {
    let stage = stage(Mechanism::Schedule, &["--seats=2"]).await?;
    let (http, shop) = (&stage.customer.http, &stage.customer.shop);
    for (id, seat, status, text) in [
        ("A", 1, 201, "unpaid"),
        ("A", 1, 200, "unpaid"),
        ("A", 2, 409, "order A is for another seat"),
        ("B", 1, 409, "seat 1 is taken"),
        ("B", 3, 422, "there is no seat 3"),
        ("B%0A", 2, 400, "an order id is"),
    ] {
        let reply = http.put(format!("{shop}orders/{id}")).json(&serde_json::json!({ "seat": seat })).send().await?;
        assert_eq!(reply.status(), status, "{id} {seat}");
        assert!(reply.text().await?.contains(text), "{text}");
    }
    http.post(format!("{shop}orders/A/payment-notice")).send().await?.error_for_status()?;
    assert_eq!(stage.customer.order("A").await?.status, Status::Unpaid, "a false notice was believed");
    Ok(())
}
