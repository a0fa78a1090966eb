//! Online backups, and restoring them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::HOUR;
use crate::client::{Client, Lifetime, number, patiently, persistent, with_headers};
use crate::operator::Host;

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_under_load_has_all_that_was_confirmed_before_it_in_order() {
    let host = Host::new();
    let broker = host.serve("");
    let client = Client::connect(&broker).await;
    client.delayed_exchange_to("later", "orders", Lifetime::Durable).await;
    let confirmed = Arc::new(AtomicUsize::new(0));
    let count = confirmed.clone();
    let load = tokio::spawn(async move {
        for index in 0..100_000 {
            client.send("later", "orders", "held", with_headers([("x-delay", number(HOUR))])).await;
            client.publish("", "orders", &index.to_string(), persistent()).await;
            count.store(index + 1, SeqCst);
        }
    });
    let reach = async |least| {
        while confirmed.load(SeqCst) < least {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    patiently(reach(100)).await;
    let before = confirmed.load(SeqCst);
    host.run("ctl backup copy").ok();
    patiently(reach(confirmed.load(SeqCst) + 10)).await;
    load.abort();
    broker.kill();

    host.run("restore copy --data-dir restored").ok();
    let broker = host.serve("--data-dir restored");
    let bodies = Client::connect(&broker).await.drain("orders").await;
    assert!((before..confirmed.load(SeqCst)).contains(&bodies.len()), "{} of {before}", bodies.len());
    assert!(bodies.iter().enumerate().all(|(index, body)| *body == index.to_string()));
    let held = host.run("ctl --data-dir restored -s list_schedules later").ok().lines().count();
    assert!(held == bodies.len() || held == bodies.len() + 1, "{held} held beside {}", bodies.len());
}

#[test]
fn nothing_is_overwritten_and_nothing_unfinished_is_restored() {
    let host = Host::new();
    let broker = host.serve("");
    host.write("taken/notes", "mine");
    host.run("ctl backup taken").fails(69, "not empty");
    host.run("ctl backup duemq-data/inner").fails(69, "outside the data folder");
    host.run("ctl backup copy").ok();
    host.run("restore copy --data-dir taken").fails(1, "not empty");
    host.run("restore duemq-data --data-dir new").fails(1, "in use");
    host.run("restore taken --data-dir new").fails(1, "not a finished backup");
    host.write("copy/cluster/identity", "");
    host.run("restore copy --data-dir new").fails(1, "leave-cluster");
    assert_eq!(std::fs::read_to_string(host.path("taken/notes")).unwrap(), "mine");

    let url = format!("http://{}/api/local/backup", broker.listener("http"));
    let body = serde_json::json!({"path": host.path("remote")}).to_string();
    let mut curl = std::process::Command::new("curl");
    curl.args(["-sSf", "--noproxy", "*", "-u", "guest:guest", "--json", &body, &url]);
    crate::operator::run(&mut curl, "").fails(22, "40");
    assert!(!host.path("remote").exists());
}

/// The broker gets a folder of its own in the place of `tmp`, as with systemd's `PrivateTmp`.
#[test]
fn a_backup_to_a_folder_that_is_private_to_the_broker_is_refused() {
    let host = Host::new();
    host.write("tmp/backups/notes", "");
    let serve = host.command("serve");
    let mut sandbox = std::process::Command::new("unshare");
    sandbox.args(["--map-root-user", "--mount", "sh", "-c", r#"mount -t tmpfs none tmp && exec "$0" serve"#]);
    sandbox.arg(serve.get_program()).envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let _broker = crate::operator::start(sandbox.current_dir(host.path("")));
    for folder in ["tmp/copy", "tmp/backups/monday/copy"] {
        host.run(&format!("ctl backup {folder}")).fails(69, "does not see the same");
    }
    host.run("ctl backup elsewhere/copy").ok();
    assert!(host.path("elsewhere/copy/manifest").exists());
}
