"""rabbitmqctl, rabbitmq-diagnostics, rabbitmq-plugins and rabbitmq-server, as scripts call them."""

import json

import pika
import pytest
import requests

from harness.waiting import wait_until

CHECKS = """ping; status; check_running; is_running; is_booting; check_alarms; check_local_alarms; alarms; listeners;
    check_virtual_hosts; check_port_connectivity; check_protocol_listener amqp; check_if_node_is_quorum_critical;
    check_certificate_expiration --unit days --within 3; check_if_metadata_store_is_initialized; server_version;
    check_for_quorum_queues_without_an_elected_leader --across-all-vhosts .; check_if_any_deprecated_features_are_used;
    check_if_cluster_has_classic_queue_mirroring_policy""".split(";")


def test_health_checks_pass_only_while_the_broker_runs(host):
    server = host.serve()
    for check in CHECKS:
        assert host.run(f"rabbitmq-diagnostics -q {check.strip()}")
        assert isinstance(json.loads(host.run(f"rabbitmq-diagnostics {check.strip()} --formatter json")), dict)
    assert "is fully booted and running" in host.run("rabbitmq-diagnostics check_running")
    host.run(f"rabbitmq-diagnostics check_port_listener {server.amqp_port}")
    host.run("rabbitmq-diagnostics check_port_listener 1", 69)
    host.run("rabbitmq-diagnostics check_protocol_listener mqtt", 69)
    host.run("rabbitmq-diagnostics check_port_connectivity --address 127.0.0.2", 69)
    host.run("rabbitmq-diagnostics nonsense", 64)
    server.stop()
    for check in CHECKS:
        host.run(f"rabbitmq-diagnostics -q {check.strip()}", 69)


def test_only_plugins_that_are_built_in_can_be_enabled(host):
    host.run("rabbitmq-plugins enable --offline rabbitmq_management rabbitmq_delayed_message_exchange")
    host.run("rabbitmq-plugins --offline enable rabbitmq_prometheus rabbitmq_consistent_hash_exchange")
    assert "does not have rabbitmq_mqtt;" in host.run("rabbitmq-plugins enable rabbitmq_shovel rabbitmq_mqtt", 70)
    host.run("rabbitmq-plugins enable rabbitmq_amqp1_0; rabbitmq-plugins disable rabbitmq_mqtt")
    host.run("rabbitmq-plugins disable rabbitmq_management", 70)
    assert host.run("rabbitmq-plugins list -q -e -m '^rabbitmq_shovel$'") == "rabbitmq_shovel\n"


def test_a_script_sets_up_a_detached_server(host):
    host.env["RABBITMQ_PID_FILE"] = str(host.root / "pid")
    host.cleanup.callback(host.run, "rabbitmqctl stop --idempotent")
    said = host.run('rabbitmq-server -detached; rabbitmqctl wait "$RABBITMQ_PID_FILE" --timeout 80')
    assert said.splitlines()[-1].startswith("Applications 'rabbit_and_plugins' are running on node 'duemq@")
    status = json.loads(host.run("rabbitmqctl status --formatter json"))
    assert (host.root / "pid").read_text() == str(status["pid"])
    host.run("rabbitmqctl add_vhost shop; rabbitmqctl stop")
    assert "not running" in host.run("true & wait; rabbitmqctl wait --pid $!", 70)
    host.serve()
    assert host.run("rabbitmqctl -s list_vhosts") == "/\nshop\n"


def test_stop_app_keeps_the_process_and_the_data_unless_it_is_reset(host):
    server = host.serve()
    bystander = server.folder / "notes.txt"
    bystander.write_text("not the broker's")
    host.run("rabbitmqctl add_vhost shop")
    assert "stop_app first" in host.run("rabbitmqctl reset", 64)
    host.run("rabbitmqctl stop_app; rabbitmqctl stop_app")
    with pytest.raises(requests.ConnectionError):
        server.api("GET", "overview")
    assert "run start_app" in host.run("rabbitmq-diagnostics check_running", 69)
    assert "not running" in host.run("rabbitmq-diagnostics is_running")
    assert host.run("rabbitmqctl -q start_app; rabbitmqctl -s list_vhosts") == "/\nshop\n"

    host.run("rabbitmqctl stop_app; rabbitmqctl reset; rabbitmqctl start_app")
    assert host.run("rabbitmqctl -s list_vhosts; rabbitmqctl -s list_users") == "/\nguest\t[administrator]\n"
    assert bystander.exists()
    host.run("rabbitmqctl stop_app")
    server.stop()


def test_suspended_listeners_take_no_new_clients_and_keep_the_others(host):
    server = host.serve()
    with server.connect() as connection:
        host.run("rabbitmqctl suspend_listeners; rabbitmqctl suspend_listeners")
        with pytest.raises(pika.exceptions.AMQPConnectionError):
            server.connect()
        host.run("rabbitmq-diagnostics check_port_connectivity", 69)
        connection.channel().queue_declare("work", durable=True)
        host.run("rabbitmqctl resume_listeners; rabbitmqctl resume_listeners")
    assert server.count("/", "work") == 0


def test_memory_is_shown_in_the_unit_that_is_asked_for(host):
    host.serve()
    host.run("rabbitmqctl status --unit mb")
    kind, size, *rest = host.run("rabbitmq-diagnostics -q memory_breakdown --unit MB").splitlines()[0].split()
    assert (kind, rest) == ("other_system:", ["mb", "(100.0%)"]) and 1 < float(size) < 1000
    shown = json.loads(host.run("rabbitmq-diagnostics memory_breakdown --formatter json"))
    assert shown["other_system"]["bytes"] > 1e6 and shown["binary"] == {"bytes": 0, "percentage": 0}


def test_a_report_covers_every_vhost(host):
    server = host.serve()
    server.add_vhost("the shop")
    server.declare("the shop", "orders")
    report = host.run("rabbitmqctl report")
    assert report.index("Status of node") < report.index("queues for vhost the shop") < report.index("orders\tclassic")


def test_a_high_disk_limit_blocks_publishers_until_it_is_lowered(host):
    server = host.serve()
    server.declare("/", "work")
    connection, notices = server.connect(), []
    connection.add_on_connection_blocked_callback(lambda *_: notices.append("blocked"))
    connection.add_on_connection_unblocked_callback(lambda *_: notices.append("unblocked"))
    channel = connection.channel()
    host.run("rabbitmqctl set_disk_free_limit 100000T")
    host.run("rabbitmq-diagnostics check_local_alarms", 69)
    assert "Free disk space alarm" in host.run("rabbitmq-diagnostics alarms")
    channel.basic_publish("", "work", "job")
    wait_until(lambda: connection.process_data_events() or notices == ["blocked"])
    host.run("rabbitmqctl set_disk_free_limit 1MB; rabbitmq-diagnostics check_local_alarms")
    wait_until(lambda: connection.process_data_events() or notices == ["blocked", "unblocked"])
    wait_until(lambda: server.count("/", "work") == 1)
    host.run("rabbitmqctl set_disk_free_limit lots", 69)


def test_the_log_level_changes_while_the_broker_runs(host):
    host.write("rabbitmq.conf", "log.console.level = critical")
    server = host.serve()
    server.request("GET", "overview", user="unheard")
    host.run("rabbitmqctl set_log_level warning")
    server.request("GET", "overview", user="heard")
    assert len(wait_until(server.log).splitlines()) == 1 and "refused" in server.log()
    host.run("rabbitmqctl set_log_level loud", 69)


def test_output_and_harmless_commands_are_rabbitmqctls(host):
    host.serve().declare("/", "work")
    assert (
        host.run("rabbitmqctl version")
        == host.run("rabbitmq-diagnostics server_version")
        != host.run("duemq ctl version")
    )
    assert host.run("rabbitmqctl -s list_queues disk_reads name") == "0\twork\n"
    host.run("rabbitmqctl set_topic_permissions guest amq.topic a b; rabbitmqctl set_vhost_tags / x y")
    assert host.run("rabbitmqctl -q list_user_topic_permissions guest") == "/\tamq.topic\ta\tb\n"
    assert host.run("rabbitmqctl -s list_vhosts tags") == "[x, y]\n"
    host.run("rabbitmqctl rotate_logs; rabbitmqctl --erlang-cookie x set_vm_memory_high_watermark absolute 2GB")
    host.run("rabbitmqctl set_vm_memory_high_watermark 0", 64)
