//! `duemq ctl` against the real broker. The expected texts and exit codes are rabbitmqctl's.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use serde_json::{Value, json};

use crate::client::{Client, Lifetime, number, persistent, table};
use crate::operator::{Host, run};
use crate::process::Broker;

#[tokio::test(flavor = "multi_thread")]
async fn queues_are_listed_in_each_format_purged_and_deleted() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.queue("订单", Lifetime::Durable, table([("x-max-length", number(5))])).await;
    client.publish("", "订单", "one", persistent()).await;
    broker.ctl(r#"set_policy TTL ".*" '{"message-ttl": 9000}' --apply-to queues"#).ok();
    let columns = "name,messages_ready,messages_unacknowledged,messages,consumers,policy";
    assert_eq!(
        broker.ctl(&format!("list_queues {columns} --formatter pretty_table")).ok(),
        "Timeout: 60.0 seconds ...\nListing queues for vhost / ...\n\
         ┌──────┬────────────────┬─────────────────────────┬──────────┬───────────┬────────┐\n\
         │ name │ messages_ready │ messages_unacknowledged │ messages │ consumers │ policy │\n\
         ├──────┼────────────────┼─────────────────────────┼──────────┼───────────┼────────┤\n\
         │ 订单 │ 1              │ 0                       │ 1        │ 0         │ TTL    │\n\
         └──────┴────────────────┴─────────────────────────┴──────────┴───────────┴────────┘\n"
    );
    assert_eq!(broker.ctl("-q -n rabbit@host list_queues -t 30").ok(), "name\tmessages\n订单\t1\n");
    assert_eq!(broker.ctl("list_queues --formatter json").ok(), "[\n{\"name\":\"订单\",\"messages\":1}\n]\n");
    assert_eq!(broker.ctl("list_queues --formatter=csv --no-table-headers").ok(), "\"订单\",\"1\"\n");
    assert!(broker.ctl("-s list_queues arguments").ok().starts_with(r#"[{"x-max-length",5}"#));
    assert_eq!(broker.ctl("-s list_bindings").ok(), "\texchange\t订单\tqueue\t订单\t[]\n");
    assert_eq!(broker.ctl("-s list_policies").ok(), "/\tTTL\t.*\tqueues\t{\"message-ttl\":9000}\t0\n");

    broker.ctl("list_queues nope").fails(64, "nope are not supported");
    broker.ctl("set_policy bad . '{\"nope\": 1}'").fails(69, "nope");
    broker.ctl("delete_queue 订单 --if-empty").fails(69, "not empty");
    broker.ctl("purge_queue 订单").ok();
    assert_eq!(broker.ctl("-q delete_queue 订单 -e").ok(), "Queue was successfully deleted with 0 ready messages\n");
    broker.ctl("delete_queue 订单").fails(64, "No such queue");
    broker.ctl("nonsense").fails(64, "nonsense");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_is_made_admitted_changed_and_thrown_out() {
    let broker = Broker::start();
    broker.ctl_reading("add_user ann", "secret\r\n").ok();
    broker.ctl("add_user ann other").fails(70, "already exists");
    broker.ctl("set_user_tags nobody x").fails(67, "does not exist");
    broker.ctl("set_user_tags ann monitoring policymaker").ok();
    assert_eq!(broker.ctl("-q authenticate_user ann secret").ok(), "Success\n");
    broker.ctl("authenticate_user ann wrong").fails(65, "failed to authenticate");
    assert!(!broker.admits("ann", "secret").await);
    broker.ctl("set_permissions -p nope ann a b c").fails(69, "'nope' does not exist");
    broker.ctl("set_permissions ann ^a .* ''").ok();
    assert!(broker.admits("ann", "secret").await);
    assert_eq!(broker.ctl("-s list_user_permissions ann").ok(), "/\t^a\t.*\t\n");

    broker.ctl("change_password ann newer").ok();
    assert_eq!((broker.admits("ann", "secret").await, broker.admits("ann", "newer").await), (false, true));
    assert_eq!(broker.ctl("-s list_users").ok(), "ann\t[monitoring, policymaker]\nguest\t[administrator]\n");
    broker.ctl("clear_password ann").ok();
    assert!(!broker.admits("ann", "newer").await);
    broker.ctl("delete_user ann").ok();

    let _client = Client::connect(&broker).await;
    let pids = broker.ctl("-s list_connections pid").ok();
    broker.ctl(&format!("close_connection '{}' bye", pids.lines().last().unwrap())).ok();
    broker.ctl("close_all_connections bye").ok();
    assert!(!broker.ctl("-s list_connections state").ok().contains("running"));
}

#[test]
fn definitions_move_from_one_broker_to_another() {
    let (source, target) = (Broker::start(), Broker::start());
    for line in [
        "add_vhost 'a b' --description shop --tags x,y",
        "add_user ann secret",
        "set_permissions_globally ann a b c",
        "set_topic_permissions -p 'a b' ann amq.topic ^w ^r",
        "set_operator_policy -p 'a b' cap ^o '{\"max-length\": 10}' --priority 3",
        "set_global_parameter colour '{\"a\": 1}'",
    ] {
        source.ctl(line).ok();
    }
    target.ctl_reading("import_definitions", "{\"users\": [").fails(65, "line 1");
    target.ctl_reading("import_definitions", "{}").fails(65, "nothing to import");
    let report = target.ctl_reading("import_definitions", &source.ctl("export_definitions -").ok()).ok();
    assert!(report.contains("users 1, vhosts 1; replaced: permissions 1, users 1, vhosts 1; left: none"), "{report}");
    for (line, row) in [
        ("list_vhosts name description tags", "a b\tshop\t[x, y]\n"),
        ("list_permissions -p 'a b'", "ann\ta\tb\tc\n"),
        ("list_topic_permissions -p 'a b'", "ann\tamq.topic\t^w\t^r\n"),
        ("list_operator_policies -p 'a b'", "a b\tcap\t^o\tall\t{\"max-length\":10}\t3\n"),
        ("list_global_parameters", "colour\t{\"a\":1}\n"),
        ("authenticate_user ann secret", "Success\n"),
    ] {
        assert!(target.ctl(&format!("-s {line}")).ok().contains(row), "{line}");
    }
    target.ctl("delete_vhost 'a b'").ok();
    target.ctl("delete_vhost 'a b'").fails(65, "does not exist");
}

#[test]
fn a_broker_with_the_default_folder_is_found_from_anywhere_also_by_the_name_rabbitmqctl() {
    let host = Host::new();
    let _broker = host.serve("");
    host.write("elsewhere/file", "");
    let status = run(host.command("status").arg0("/usr/sbin/rabbitmqctl").current_dir(host.path("elsewhere")), "").ok();
    assert!(status.contains("Virtual host count: 1") && status.contains("protocol: amqp"), "{status}");
    assert!(host.run("ctl cluster_status").ok().contains("Running Nodes\n\nduemq@"));
}

#[test]
fn the_socket_is_private_and_survives_a_long_path_and_a_kill() {
    let host = Host::new();
    let place = format!("--data-dir {}", host.path(&"long".repeat(50)).display());
    host.serve(&place).kill();
    host.run(&format!("ctl {place} ping")).fails(69, "no broker is running");
    let broker = host.serve(&place);
    host.run(&format!("ctl {place} await_startup")).ok();
    let socket = host.path(&"long".repeat(50)).join("ctl.sock");
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    host.run(&format!("ctl --url http://guest:guest@{} stop", broker.listener("http"))).fails(64, "broker's host");
    host.run(&format!("ctl {place} stop")).ok();
    assert!(!socket.exists());
    host.run(&format!("ctl {place} stop --idempotent")).ok();
    // The folder is free as soon as `stop` returns.
    host.serve(&place);
}

fn json(broker: &Broker, line: &str) -> Value {
    serde_json::from_str(&broker.ctl(&format!("{line} --formatter json")).ok()).expect(line)
}

#[test]
fn in_json_every_command_prints_one_value() {
    let broker = Broker::start();
    for line in ["add_vhost v", "start_app", "node_health_check", "await_online_nodes 1", "enable_feature_flag all"] {
        let answer = json(&broker, line);
        assert!(answer["result"] == "ok" && answer["node"].is_string(), "{line}: {answer}");
    }
    assert_eq!(json(&broker, "add_user ann secret")["status"], "ok");
    assert!(json(&broker, "export_definitions -")["users"].is_array());
    for line in ["list_unresponsive_queues", "list_vhost_limits", "list_user_limits --global"] {
        assert_eq!(json(&broker, line), json!([]), "{line}");
    }
    assert_eq!(broker.ctl("-q list_user_limits --user ann").ok(), "{}\n");
    broker.ctl("enable_feature_flag nope").fails(64, "no such feature flag");
    broker.ctl("await_online_nodes 2 -t 1").fails(69, "1 of 2 nodes");

    broker
        .ctl(r#"set_parameter shovel s '{"src-uri": "amqp://a:b@/v", "src-queue": "q", "dest-uri": "amqp://"}'"#)
        .ok();
    let shovel = &json(&broker, "shovel_status")[0];
    let shown = ["type", "source", "source_queue", "destination", "termination_reason"].map(|key| &shovel[key]);
    assert_eq!(shown, ["dynamic", "amqp:///v", "q", "amqp://", ""]);
    assert!(shovel["last_changed"].is_string());
}

#[test]
fn a_vhosts_protection_from_deletion_is_in_the_log_and_in_a_checkpoint() {
    let host = Host::new();
    let mut broker = host.serve("");
    host.run("ctl add_vhost shop").ok();
    for line in ["enable_vhost_deletion_protection shop", "backup checkpoint"] {
        host.run(&format!("ctl {line}")).ok();
        drop(broker);
        broker = host.serve("");
        host.run("ctl delete_vhost shop").fails(65, "protected from deletion");
    }
    host.run("ctl disable_vhost_deletion_protection shop").ok();
    drop(broker);
    let _broker = host.serve("");
    host.run("ctl delete_vhost shop").ok();
}

#[test]
fn a_command_is_carried_out_although_nobody_reads_its_output() {
    let host = Host::new();
    let _broker = host.serve("");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(host.command("ctl add_vhost shop").stdout(writer).status().unwrap().success());
    assert_eq!(host.run("ctl -s list_vhosts").ok(), "/\nshop\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hash_is_made_without_a_broker_and_an_empty_password_admits_nobody() {
    let (hash, broker) = (Host::new().run("ctl hash_password secret").ok(), Broker::start());
    broker.ctl(&format!("add_user ann --pre-hashed-password {hash}")).ok();
    broker.ctl("authenticate_user ann secret").ok();
    broker.ctl("add_user bob ''").ok();
    broker.ctl("set_permissions bob .* .* .*").ok();
    assert_eq!(json(&broker, "export_definitions -")["users"][1]["password_hash"], "");
    assert!(!broker.admits("bob", "").await);
    broker.ctl_reading("add_user cyd", "").fails(65, "empty");
}
