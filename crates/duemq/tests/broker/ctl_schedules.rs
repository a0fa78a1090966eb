//! `duemq ctl` on held and dead-lettered messages.

use lapin::types::AMQPValue;

use crate::HOUR;
use crate::client::{Client, Lifetime, body, header, number, persistent, table, with_headers};
use crate::process::Broker;

async fn broker_with_orders() -> (Broker, Client) {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.delayed_exchange_to("later", "orders", Lifetime::Durable).await;
    (broker, client)
}

#[tokio::test(flavor = "multi_thread")]
async fn schedules_are_set_listed_moved_cancelled_and_purged() {
    let (broker, client) = broker_with_orders().await;
    broker.ctl("set_schedule later a/1 orders first --at 2090-01-01T01:00:00+01:00").ok();
    broker.ctl("set_schedule later b orders second --delay 2d").ok();
    broker.ctl("set_schedule later c orders third --every 3h").ok();
    let listed = broker.ctl("-s list_schedules later").ok();
    assert_eq!(listed.lines().map(|line| line.split('\t').next().unwrap()).collect::<Vec<_>>(), ["c", "b", "a/1"]);
    assert!(listed.ends_with("a/1\t2090-01-01T00:00:00.000Z\torders\t5\t\t\t\t\t\t\t\tfalse\n"), "{listed}");
    assert!(broker.ctl("-s show_schedule later a/1").ok().ends_with("\tfirst\n"));

    broker.ctl("move_schedule later b --delay 0").ok();
    assert_eq!(body(&client.consume("orders").await.take().await), "second");
    broker.ctl("cancel_schedule later a/1").ok();
    broker.ctl("cancel_schedule later a/1").fails(65, "not pending");
    broker.ctl("purge_schedules later").ok();
    assert_eq!(broker.ctl("-s list_schedules later").ok(), "");
}

#[test]
fn a_schedule_needs_a_route_unless_it_is_not_mandatory_and_may_have_a_local_time() {
    let broker = Broker::start();
    let set = "set_schedule amq.default a timeuots '' --at '2090-01-01 09:00' --timezone Asia/Tokyo";
    broker.ctl(set).fails(65, "no queue 'timeuots'");
    broker.ctl(&format!("{set} --mandatory false")).ok();
    assert!(broker.ctl("-s list_schedules amq.default").ok().contains("2090-01-01T00:00:00.000Z"));
    broker.ctl("move_schedule amq.default a --at 2090-01-01T09:00 --timezone Europe/Berlin").ok();
    assert!(broker.ctl("-s list_schedules amq.default").ok().contains("2090-01-01T08:00:00.000Z"));

    let exported = broker.ctl("export_schedules amq.default").ok();
    broker.ctl_reading("import_schedules amq.default", &exported).fails(65, "no queue 'timeuots'");
    assert_eq!(
        broker.ctl_reading("import_schedules amq.default --mandatory false", &exported).ok(),
        "Imported 1 schedules\n"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_export_comes_back_unchanged_from_another_broker() {
    let ((source, client), (target, receiver)) = (broker_with_orders().await, broker_with_orders().await);
    let line =
        |n| format!("{{\"id\": {n}, \"routing_key\": \"orders\", \"payload\": \"{n}\", \"at\": 3786912000000}}\r\n");
    let lines: String = ["\u{feff}".into()].into_iter().chain((0..10_100).map(line)).collect();
    assert_eq!(source.ctl_reading("import_schedules later", &lines).ok(), "Imported 10100 schedules\n");
    source.ctl("set_schedule later yearly orders /w== --base64 --cron '0 0 1 1 *' --timezone Europe/Berlin").ok();
    let stamped = with_headers([("x-delay", number(HOUR)), ("placed", AMQPValue::Timestamp(7))]);
    client.publish("later", "orders", "no id", stamped).await;

    let exported = source.ctl("export_schedules later").ok();
    assert_eq!(exported.lines().count(), 10_102);
    let file = target.folder.path().join("schedules.jsonl");
    std::fs::write(&file, &exported).unwrap();
    for _twice in 0..2 {
        target.ctl(&format!("import_schedules later {}", file.display())).ok();
    }
    assert!(target.ctl("export_schedules later").ok() == exported);
    assert_eq!(target.ctl("-s list_schedules later").ok().lines().count(), 10_102);

    let line = exported.lines().find(|line| line.contains("no id")).unwrap();
    let id = serde_json::from_str::<serde_json::Value>(line).unwrap()["id"].clone();
    target.ctl(&format!("move_schedule later {id} --delay 0")).ok();
    let delivery = receiver.consume("orders").await.take().await;
    assert_eq!(header(&delivery, "placed"), &AMQPValue::Timestamp(7));
    assert_eq!(header(&delivery, "x-delay"), &number(-HOUR));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_line_is_named_and_the_import_can_go_on_after_it() {
    let (broker, _client) = broker_with_orders().await;
    let good = r#"{"routing_key": "orders", "payload": "", "delay": 3600000}"#;
    for (bad, cause) in [
        ("{", "line 3: "),
        (r#"{"routing_key": "orders", "payload": "", "dely": 5}"#, "dely"),
        (r#"{"routing_key": "orders", "payload": "", "at": 1900000000}"#, "looks like seconds"),
        (r#"{"routing_key": "nowhere", "payload": "", "delay": 0}"#, "no queue is bound"),
        (r#"{"routing_key": "nowhere", "payload": "", "delay": 3600000}"#, "no queue is bound"),
        (r#"{"routing_key": "nowhere", "payload": "", "delay": 0, "mandatory": false}"#, "due already"),
        (r#"{"routing_key": "orders", "payload": "", "delay": 9, "properties": {"appId": "a"}}"#, "appId"),
    ] {
        let lines = format!("{good}\n\n{bad}\n{good}");
        assert!(broker.ctl_reading("import_schedules later", &lines).fails(65, cause).contains("line 3: "));
        assert_eq!(broker.ctl("-s list_schedules later").ok().lines().count(), 1);
        assert_eq!(broker.ctl_reading("import_schedules later --from-line 4", &lines).ok(), "Imported 1 schedules\n");
        broker.ctl("purge_schedules later").ok();
    }
    broker.ctl_reading("import_schedules nope", good).fails(69, "nope");
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_letters_are_replayed() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.queue_forwarding_to("work", "dead", table([])).await;
    client.publish("", "work", "job", persistent()).await;
    client.get("work").await.unwrap().reject(Default::default()).await.unwrap();
    client.publish("", "dead", "stranger", persistent()).await;
    broker.ctl("replay dead").fails(69, "1 messages could not be replayed");
    assert_eq!([client.drain("work").await, client.drain("dead").await], [["job"], ["stranger"]]);
}
