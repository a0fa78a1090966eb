//! Named and repeating messages across a crash.

use std::time::Duration;

use crate::client::{Client, assert_not_early, body, number, text, with_headers};
use crate::process::Broker;

#[tokio::test(flavor = "multi_thread")]
async fn a_confirmed_cancel_or_replace_holds_and_pending_ids_are_still_known() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.plain_queue("due").await;
    let named = |id, delay| with_headers([("x-schedule-id", text(id)), ("x-opt-delivery-delay", number(delay))]);
    client.publish("", "due", "cancelled", named("a", 2000)).await;
    client.publish("", "due", "replaced", named("b", 2000)).await;
    client.publish("", "due", "pending", named("c", crate::HOUR)).await;
    client.publish("", "due", "cancel", with_headers([("x-schedule-cancel", text("a"))])).await;
    let sent_at = client.publish("", "due", "replacement", named("b", 2000)).await;

    let broker = broker.kill().restart();

    let client = Client::connect(&broker).await;
    let retried = with_headers([("x-schedule-id", text("c")), ("x-schedule-mode", text("keep"))]);
    client.publish("", "due", "dropped, since c is pending", retried).await;
    client.publish("", "due", "marker", named("d", 2000)).await;
    let mut inbox = client.consume("due").await;
    assert_eq!(body(&inbox.take().await), "replacement");
    assert_not_early(sent_at, 2000);
    assert_eq!(body(&inbox.take().await), "marker");
}

#[tokio::test(flavor = "multi_thread")]
async fn occurrences_missed_while_down_fire_once_and_the_repeat_goes_on() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.plain_queue("due").await;
    let repeat = with_headers([("x-schedule-id", text("tick")), ("x-schedule-every", number(1000))]);
    let sent_at = client.publish("", "due", "tick", repeat).await;

    let broker = broker.kill().restart_after(Duration::from_millis(3200));

    // The first three occurrences were missed and fire as one, so the next delivery is the fourth or a later one.
    let client = Client::connect(&broker).await;
    let mut inbox = client.consume("due").await;
    assert_eq!(body(&inbox.take().await), "tick");
    assert_eq!(body(&inbox.take().await), "tick");
    assert_not_early(sent_at, 4000);
}
