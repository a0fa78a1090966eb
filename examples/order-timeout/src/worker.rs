//! Consumes what falls due, and reconnects when the broker goes away.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{TryStreamExt, future};
use lapin::message::Delivery;
use lapin::options::BasicNackOptions;
use tokio::time::sleep;

use crate::orders::{OrderId, Trigger};
use crate::settings::Sweep;
use crate::shop::Shop;
use crate::timers::{SWEEP_KEY, Session};

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

/// Runs until an error that a new connection would not cure.
pub async fn run(shop: &Shop, session: Session) -> Result<()> {
    future::try_join(consume(shop, session), sweep_locally(shop)).await?;
    Ok(())
}

async fn consume(shop: &Shop, mut session: Session) -> Result<()> {
    loop {
        // The prefetch limit bounds how many deliveries are handled at once.
        match session.due.err_into().try_for_each_concurrent(None, |delivery| handle(shop, delivery)).await {
            Ok(()) => eprintln!("the broker cancelled the consumer"),
            Err(error) if error.is::<lapin::Error>() => eprintln!("lost the broker: {error}"),
            Err(error) => return Err(error),
        }
        drop(session.connection);
        session = reconnect(shop).await;
    }
}

async fn reconnect(shop: &Shop) -> Session {
    loop {
        sleep(RECONNECT_PAUSE).await;
        match shop.timers.connect().await {
            Ok(session) => return session,
            Err(error) => eprintln!("cannot reconnect yet: {error:#}"),
        }
    }
}

async fn handle(shop: &Shop, delivery: Delivery) -> Result<()> {
    if delivery.routing_key.as_str() == SWEEP_KEY {
        shop.sweep().await?;
    } else {
        match OrderId::try_from(String::from_utf8_lossy(&delivery.data).into_owned()) {
            Ok(id) => {
                if let Err(error) = shop.expire(&id, Trigger::Timer).await {
                    eprintln!("order {id} is overdue and will be tried again: {error:#}");
                    // Without retry steps the message would come straight back, so then it is left to the sweep.
                    if shop.settings.needs_duemq() {
                        delivery.nack(BasicNackOptions { requeue: true, ..Default::default() }).await?;
                        return Ok(());
                    }
                }
            }
            Err(reason) => eprintln!("dropping a message that names no order: {reason}"),
        }
    }
    // Acknowledge last: after a crash before this line, the message comes again.
    delivery.ack(Default::default()).await?;

    // DueMQ removes this header. A broker that passes it on has ignored it, and no sweep would ever come.
    ensure!(
        !delivery.properties.headers().as_ref().is_some_and(|headers| headers.contains_key("x-schedule-id")),
        "this broker has no schedules: use --sweep local, and a --mechanism other than schedule"
    );
    Ok(())
}

async fn sweep_locally(shop: &Shop) -> Result<()> {
    if shop.settings.sweep != Sweep::Local {
        return Ok(());
    }
    loop {
        shop.sweep().await?;
        sleep(shop.settings.sweep_every).await;
    }
}
