"""rabbitmq.conf, conf.d, the files beside them and the RABBITMQ_ variables."""

import json
import socket
import ssl
import time

import pika
import pytest
import requests

from harness.network import free_ports, make_certificates
from harness.waiting import PATIENCE


def tuning(server):
    with pika.BlockingConnection(server.parameters()) as connection:
        agreed = connection._impl.params
        return agreed.heartbeat, agreed.channel_max, agreed.frame_max


def guest_from_outside(server):
    """A proxy's header makes a request count as one from elsewhere."""
    return requests.get(server.api_url("whoami"), auth=("guest", "guest"), headers={"Via": "proxy"}).ok


@pytest.mark.parametrize("command", ["rabbitmq-server", "duemq serve"])
def test_variables_make_the_first_user_and_vhost(host, command):
    host.env |= {"RABBITMQ_DEFAULT_USER": "ann", "RABBITMQ_DEFAULT_PASS": "hunter2", "RABBITMQ_DEFAULT_VHOST": "shop"}
    server = host.serve(command)
    server.login("ann", "hunter2", "shop").channel().queue_declare("orders")
    assert host.run("rabbitmqctl -s list_users; rabbitmqctl -s list_vhosts") == "ann\t[administrator]\nshop\n"
    assert "Server startup complete" in server.log() and "hunter2" not in server.log()

    server.stop()
    host.env["RABBITMQ_DEFAULT_USER"] = "bob"
    assert "default user is made only in a new data folder" in host.serve(command).log()


@pytest.mark.parametrize(
    ("variables", "conf", "is_let_in"),
    [
        ({}, "", False),
        ({"RABBITMQ_DEFAULT_PASS": "guest"}, "", False),
        ({"RABBITMQ_DEFAULT_USER": "guest"}, "", True),
        ({"RABBITMQ_DEFAULT_USER": "guest"}, "loopback_users.guest = true", False),
        ({}, "default_user = guest", True),
        ({}, "loopback_users.guest = false", True),
        ({}, "loopback_users = none", True),
        ({}, "loopback_users.ann = true", False),
        ({"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-rabbit loopback_users []"}, "", True),
    ],
)
def test_guest_comes_from_outside_only_if_invited(host, variables, conf, is_let_in):
    host.env |= variables
    host.write("rabbitmq.conf", conf)
    assert guest_from_outside(host.serve()) == is_let_in


def test_later_files_variables_and_duemqs_own_settings_win(host):
    host.write("rabbitmq.conf", "heartbeat = 1\nchannel_max = 1\nframe_max = 8192\ncluster_name = first")
    host.write("conf.d/20-b.conf", "heartbeat = $(BEAT)0\nchannel_max = 3")
    host.write("conf.d/10-a.conf", "heartbeat = 2\ncluster_name = second")
    host.write("conf.d/30-c.conf.disabled", "nonsense")
    host.env |= {"BEAT": "3", "DUEMQ_FRAME_MAX": "16384"}
    host.env["RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS"] = "+S 2:2 -rabbit log_levels [{connection, error}] channel_max 44"
    server = host.serve()
    assert tuning(server) == (30, 44, 16384)
    assert server.api("GET", "cluster-name") == {"name": "second"}


def test_a_variable_names_the_file_with_or_without_its_ending(host):
    host.write("rabbitmq.conf", "nonsense")
    file = host.write("custom.conf", "heartbeat = 7")
    for name in (file, file.with_suffix("")):
        host.env["RABBITMQ_CONFIG_FILE"] = str(name)
        server = host.serve()
        assert tuning(server)[0] == 7
        server.stop()


def test_config_reads_a_file_as_windows_saves_it_and_passes_over_tuning_in_one_line(host):
    lines = [
        "\ufeff# für uns",
        "\tdefault_user=ann # who",
        "default_pass = 'a#b = c'  ",
        "default_user_tags.monitoring = True",
    ]
    lines += ["default_permissions.configure = ^ann", 'disk_free_limit.absolute = "2M"', "channel_max = 0"]
    lines += ["vm_memory_high_watermark.relative = 0.6", "tcp_listen_options.backlog = 128", "mqtt.vhost = /"]
    file = host.write("rabbitmq.conf", "\r\n".join([*lines, "log.console.formatter = json"]))
    server = host.serve(f"duemq serve --config {file}")
    server.login("ann", "a#b = c").close()
    listed = host.run(f"duemq ctl --config {file} -s list_users; duemq ctl -s list_permissions")
    assert listed == "ann\t[monitoring]\nann\t^ann\t.*\t.*\n"
    assert json.loads(host.run("duemq ctl status --formatter json"))["disk_free_limit"] == 2 << 20
    log = [json.loads(line)["message"] for line in server.log().splitlines()]
    assert "passed over RabbitMQ's tuning: tcp_listen_options.backlog, vm_memory_high_watermark.relative" in log
    assert "DueMQ does not have what these keys set: mqtt.vhost" in log


def test_duemqs_own_file_may_still_end_in_conf(host):
    file = host.write("duemq.conf", "data_dir = 'here'")
    host.serve(f"duemq serve --config {file}")
    assert file.with_name("here").joinpath("manifest").exists()


def test_definitions_come_from_a_file_or_a_folder_and_bring_no_guest(host):
    host.write(
        "all/1.json",
        json.dumps({"vhosts": [{"name": "shop"}], "users": [{"name": "ann", "password": "a", "tags": ""}]}),
    )
    host.write("all/2.json", json.dumps({"queues": [{"name": "orders", "vhost": "shop", "durable": True}]}))
    host.env |= {"RABBITMQ_DEFAULT_USER": "guest", "RABBITMQ_DEFAULT_PASS": "guest"}
    for key, queues in [("management.load_definitions = all/1.json", ""), ("load_definitions = all", "orders\n")]:
        host.write("rabbitmq.conf", key)
        server = host.serve()
        assert host.run("rabbitmqctl -s list_users; rabbitmqctl -s list_queues -p shop name") == "ann\t[]\n" + queues
        server.stop()


def test_the_consumer_timeout_acts_on_every_queue(host):
    host.write("rabbitmq.conf", "consumer_timeout = 300")
    server = host.serve()
    server.declare("/", "work")
    server.publish("/", "", "work", ["job"])
    channel, start = server.connect().channel(), time.monotonic()
    channel.basic_consume("work", lambda *_: None)
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="406"):
        channel.start_consuming()
    assert time.monotonic() - start >= 0.3


def test_new_vhosts_get_the_default_queue_type_and_limits(host):
    limits = "default_limits.vhosts.1.pattern = ^dev\ndefault_limits.vhosts.1.max_queues = 5\n"
    host.write("rabbitmq.conf", f"default_queue_type = quorum\n{limits}default_limits.vhosts.2.max_connections = 9")
    server = host.serve()
    server.add_vhost("dev")
    for vhost, limit in [("/", {"max-connections": 9}), ("dev", {"max-queues": 5})]:
        server.declare(vhost, "work")
        assert server.api("GET", "queues", vhost, "work")["type"] == "quorum"
        assert server.api("GET", "vhost-limits", vhost)[0]["value"] == limit


def test_listeners_are_where_the_file_says(host):
    host.env = {name: value for name, value in host.env.items() if not name.endswith("_LISTEN")}
    one, two, http, metrics = free_ports(4)
    host.write(
        "rabbitmq.conf",
        f"""listeners.tcp.1 = 127.0.0.1:{one}
        listeners.tcp.2 = localhost:{two}
        management.tcp.ip = 127.0.0.1
        management.tcp.port = {http}
        prometheus.tcp.ip = 127.0.0.1
        prometheus.tcp.port = {metrics}""",
    )
    server = host.serve()
    assert (server.http_port, server.ports("metrics")) == (http, [metrics])
    for port in (one, two):
        server.connect(port=port).close()


def test_tls_can_replace_the_plain_listeners(host):
    del host.env["DUEMQ_AMQP_LISTEN"], host.env["DUEMQ_HTTP_LISTEN"]
    files = "".join(
        f"{at}.certfile = localhost.pem\n{at}.keyfile = localhost.key\n" for at in ("ssl_options", "management.ssl")
    )
    folder = host.write(
        "rabbitmq.conf",
        f"""{files}listeners.tcp = none
        listeners.ssl.default = 127.0.0.1:0
        ssl_options.cacertfile = ca.pem
        ssl_options.verify = verify_none
        ssl_options.versions.1 = tlsv1.2
        management.ssl.ip = 127.0.0.1
        management.ssl.port = 0""",
    ).parent
    make_certificates(folder)
    server = host.serve()
    [amqps], [https] = server.ports("amqps"), server.ports("https")
    assert server.ports("amqp") == server.ports("http") == []
    options = pika.SSLOptions(ssl.create_default_context(cafile=folder / "ca.pem"), "localhost")
    pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", amqps, ssl_options=options)).close()
    assert requests.get(f"https://localhost:{https}/api/whoami", auth=("guest", "guest"), verify=folder / "ca.pem").ok


@pytest.mark.parametrize("is_per_object", [False, True])
def test_the_metrics_listener_has_nothing_else_and_names_objects_only_if_told_to(host, is_per_object):
    host.write("rabbitmq.conf", f"prometheus.return_per_object_metrics = {str(is_per_object).lower()}")
    server = host.serve()
    server.declare("/", "secret-queue")
    base = f"http://127.0.0.1:{server.ports('metrics')[0]}"
    assert "rabbitmq_queues 1" in (text := requests.get(f"{base}/metrics").text)
    assert ("secret-queue" in text) == is_per_object == requests.get(f"{base}/metrics/per-object").ok
    assert "secret-queue" not in requests.get(f"{server.http_url}/metrics").text
    for path in ("/", "/api/users", "/api/local/node"):
        assert requests.get(base + path, auth=("guest", "guest")).status_code == 404


TLS = "listeners.ssl.default = 127.0.0.1:0\n"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("rabbitmq.conf", "\nauth_backends.1 = ldap", "line 2: 'auth_backends.1'"),
        ("rabbitmq.conf", "auth_backends.1.authz = internal", "'auth_backends.1.authz'"),
        ("rabbitmq.conf", "auth_ldap.password = hunter2\nhartbeat = 5", "'hartbeat': unknown key"),
        ("conf.d/a.conf", "cluster_formation.peer_discovery_backend = k8s", "a.conf, line 1: 'cluster_formation."),
        ("rabbitmq.conf", "credential_validator.min_length = 30", "'credential_validator.min_length'"),
        ("rabbitmq.conf", "prometheus.authentication.enabled = true", "'prometheus.authentication.enabled'"),
        ("rabbitmq.conf", TLS + "ssl_options.password = hunter2", "not encrypted"),
        ("rabbitmq.conf", TLS + "ssl_options.crl_check = true", "'ssl_options.crl_check'"),
        ("rabbitmq.conf", TLS + "ssl_options.versions.1 = tlsv1.1", "add one of them"),
        (
            "rabbitmq.conf",
            TLS + "ssl_options.certfile = a\nmanagement.ssl.port = 0\nmanagement.ssl.certfile = b",
            "one certificate",
        ),
        ("rabbitmq.conf", "default_pass = encrypted:hunter2", "cannot decrypt"),
        ("rabbitmq.conf", "default_pass hunter2", "line 1: expected key = value"),
        ("rabbitmq.conf", "default_pass = $(MISSING)", '"MISSING" is not set'),
        ("rabbitmq.conf", "heartbeat = soon", "'heartbeat': invalid digit"),
        ("rabbitmq.conf", "listeners.tcp.default = 99999", "expected a port"),
        ("rabbitmq.conf", "[{rabbit, []}].", "Erlang terms"),
        ("rabbitmq.config", '[{rabbit, [{default_pass, <<"hunter2">>}]}].', "rabbitmq.config has Erlang terms"),
        ("advanced.config", "[{rabbit, [{consumer_timeout, undefined}]}].", "advanced.config has Erlang terms"),
        ("rabbitmq-env.conf", "NODE_IP_ADDRESS=127.0.0.1", '"NODE_IP_ADDRESS"'),
    ],
)
def test_what_cannot_be_honoured_stops_the_start_and_is_named(host, name, text, cause):
    host.write(name, text)
    assert cause in (said := host.refusal()) and "hunter2" not in said
    assert not (host.root / "var").exists()


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("RABBITMQ_SSL_CERTFILE", "cert.pem", "RABBITMQ_SSL_CERTFILE"),
        ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "-rabbit auth_backends [rabbit_auth_backend_ldap]", "'auth_backends'"),
        ("RABBITMQ_CONFIG_FILE", "missing.conf", "cannot read missing.conf"),
    ],
)
def test_so_does_such_a_variable(host, name, value, cause):
    host.env[name] = value
    assert cause in host.refusal()


def test_harmless_files_beside_it_do_not(host):
    host.write("advanced.config", "%% nothing\n[\n].\n")
    host.write("rabbitmq-env.conf", "NODENAME=rabbit@localhost")
    host.write("enabled_plugins", "[rabbitmq_management,rabbitmq_mqtt].")
    assert "does not have these enabled plugins: rabbitmq_mqtt\n" in host.serve().log()


def test_data_goes_beside_rabbitmqs_which_is_left_alone(host):
    theirs = host.root / "volume/rabbit@host/schema.DAT"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("theirs")
    host.env["RABBITMQ_MNESIA_BASE"] = str(host.root / "volume")
    log = host.serve().log()
    assert 'rabbit@host" was not read' in log and "duemq migrate" in log
    assert (host.root / "volume/duemq/manifest").exists()
    assert list(theirs.parent.iterdir()) == [theirs] and theirs.read_text() == "theirs"


@pytest.mark.parametrize("has_majority", [True, False])
def test_systemd_hears_of_the_start_and_the_stop(host, has_majority):
    systemd = host.cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind("")
    systemd.settimeout(PATIENCE)
    host.env["NOTIFY_SOCKET"] = "@" + systemd.getsockname()[1:].decode()
    if not has_majority:
        peers = [f"127.0.0.1:{port}" for port in free_ports(3)]
        host.env |= {"DUEMQ_NODE_ID": "1", "DUEMQ_CLUSTER_LISTEN": peers[0]}
        host.env["DUEMQ_PEERS"] = ",".join(f"{number}={peer}" for number, peer in enumerate(peers, 1))
        host.env["DUEMQ_CLUSTER_SECRET_FILE"] = str(host.write("secret", "a secret that is only for this test"))
    server = host.serve("duemq serve")
    assert systemd.recv(100) == b"READY=1"
    server.stop()
    assert systemd.recv(100) == b"STOPPING=1"


def test_the_api_is_served_below_the_path_prefix(host):
    host.write("rabbitmq.conf", "management.path_prefix = /mq/admin/")
    server = host.serve()
    server.http_url += "/mq/admin"
    server.api("PUT", "queues", "/", "a/b", body={"durable": True})
    assert server.api("GET", "queues", "/", "a/b", query={"columns": "name"}) == {"name": "a/b"}
    assert server.request("GET", "queues", user="nobody").status_code == 401
    assert host.run("rabbitmqctl -s list_queues name") == "a/b\n"
