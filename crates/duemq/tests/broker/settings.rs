//! Settings, the first start, the log and the limits of the HTTP listener.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::PATIENCE;
use crate::client::Client;
use crate::operator::{Host, run, start};

#[tokio::test(flavor = "multi_thread")]
async fn a_flag_beats_the_environment_which_beats_the_file() {
    let host = Host::new();
    let file = "\u{feff}data_dir = 'here'\r\nheartbeat = 11\r\nchannel_max = 12\r\n[frame]\r\nmax = '16KiB'\r\n";
    host.write("etc/duemq.toml", file);
    let variables = [("DUEMQ_CONFIG", "etc/duemq.toml"), ("DUEMQ_HEARTBEAT", "21"), ("DUEMQ_CHANNEL_MAX", "22")];
    let broker = start(host.command("--heartbeat 31").envs(variables));
    let client = Client::connect(&broker).await;
    let tuned = client.connection.configuration();
    assert_eq!((tuned.heartbeat(), tuned.channel_max(), tuned.frame_max()), (31, 22, 16_384));
    assert!(host.path("etc/here/manifest").exists());
    host.run("ctl --config etc/duemq.toml ping").ok();
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let host = Host::new();
    let names =
        ["AMQPS_LISTEN", "DEFINITIONS", "CONFIG", "DATA_DIR", "HEARTBEAT", "ADMIN_USER", "ADMIN_PASSWORD", "PEERS"];
    let variables = names.map(|name| (format!("DUEMQ_{name}"), ""));
    start(host.command("serve").envs(variables.clone())).terminate();
    run(host.command("check").envs(variables), "").ok();
}

#[test]
fn a_bad_setting_is_named_and_a_secret_is_not() {
    let host = Host::new();
    for (file, cause) in [
        ("hartbeat = 5", "unknown key 'hartbeat'; did you mean 'heartbeat'?"),
        ("[tls]\nnonsense = 5", "unknown key 'tls.nonsense'"),
        ("frame_max = 10", "'frame_max': the least is 4.0 KiB"),
        ("log_format = 'xml'", "one of text, json"),
        ("heartbeat = [1, 2]", "'heartbeat'"),
        ("tls_key = 'a'\ntls.key = 'b'", "set twice"),
        ("amqps_listen = '127.0.0.1:0'", "needs both tls_cert and tls_key"),
        ("max_pending_bytes = '1MiB'", "must be at least max_message_size"),
        ("admin_user = 'root'", "needs a password"),
        ("\npassword = hunter2", "line 2"),
    ] {
        host.write("duemq.toml", file);
        assert!(!host.run("serve --config duemq.toml").fails(1, cause).contains("hunter2"));
    }
    assert!(!run(host.command("serve --help").env("DUEMQ_ADMIN_PASSWORD", "hunter2"), "").ok().contains("hunter2"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_first_administrator_takes_the_place_of_guest_and_no_password_is_logged() {
    let host = Host::new();
    host.write("password", "hunter2\r\n");
    let broker = host.serve("--admin-user root --admin-password-file password --log-format json --log-level trace");
    assert!(broker.admits("root", "hunter2").await);
    assert!(!broker.admits("guest", "guest").await);
    assert!(!broker.admits("hunter3", "hunter4").await);
    host.run("ctl change_password root hunter5").ok();
    host.run(&format!("ctl --url http://root:hunter6@{} ping", broker.listener("http"))).fails(77, "");
    let log = broker.log();
    assert!(log.contains("refused a login") && !log.contains("hunter"), "{log}");
    assert!(log.lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["level"].is_string()));

    broker.terminate();
    let broker = host.serve("--admin-user root --admin-password-file password");
    assert!(broker.admits("root", "hunter5").await, "a later start must leave the password alone");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_definitions_file_is_loaded_with_its_rabbitmq_hashes() {
    let host = Host::new();
    host.write("bad.json", r#"{"policies": [{"vhost": "/", "name": "p", "pattern": "(", "definition": {}}]}"#);
    host.run("serve --definitions bad.json").fails(1, "bad.json");
    host.write(
        "definitions.json",
        r#"{"vhosts": [{"name": "/"}],
            "users": [{"name": "ann", "password_hash": "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR", "tags": []}],
            "permissions": [{"user": "ann", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}],
            "queues": [{"name": "orders", "vhost": "/", "durable": true}]}"#,
    );
    let broker = host.serve("--definitions definitions.json");
    assert!(broker.admits("ann", "test12").await);
    assert_eq!(host.run("ctl -s list_users").ok(), "ann\t[]\n");
    assert_eq!(host.run("ctl -s list_queues name").ok(), "orders\n");
}

fn connect(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

#[test]
fn an_http_client_that_never_finishes_its_headers_is_dropped() {
    let host = Host::new();
    let broker = host.serve("--handshake-timeout-ms 100");
    let mut stream = connect(&broker.listener("http"));
    stream.write_all(b"GET /api/overview HTTP/1.1\r\nHo").unwrap();
    stream.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn http_connections_past_the_limit_are_closed_and_ctl_still_works() {
    let host = Host::new();
    let broker = host.serve("--max-http-connections 2 --handshake-timeout-ms 3600000");
    let [_first, _second, mut third] = [(); 3].map(|()| connect(&broker.listener("http")));
    assert_eq!(third.read(&mut [0]).unwrap(), 0);
    host.run("ctl ping").ok();
}

#[test]
fn settings_that_have_no_effect_are_pointed_out() {
    let host = Host::new();
    drop(host.serve(""));
    let mut command = host.command("serve --admin-user root");
    let variables = [("DUEMQ_LOGLEVEL", "debug"), ("DUEMQ_ADMIN_PASSWORD", "secret"), ("DUEMQ_PORT", "tcp://x")];
    let log = start(command.envs(variables)).log();
    let warnings: Vec<_> = log.lines().filter(|line| line.contains("WARN")).collect();
    assert!(warnings.len() == 2 && warnings[0].contains("did you mean DUEMQ_LOG_LEVEL?"), "{log}");
    assert!(warnings[1].contains("admin_user acts only on a new data folder"), "{log}");
}
