"""The age of a queue's oldest message, and the metrics and alert rules as Prometheus's own promtool judges them."""

import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import requests

from harness.duemq import DueMQ, cluster_nodes, running
from harness.process import ROOT
from harness.waiting import PATIENCE, wait_until

pytestmark = [pytest.mark.management, pytest.mark.beyond]

AGE = "duemq_queue_oldest_message_age_seconds"
RULES = ROOT / "packaging/alerts.yaml"
NODE = 'job="duemq",instance="a"'
MEMBER = f'{NODE},node="2",role="follower"'
# For each alert: its series, each with values that are sound and values that are not, a minute apart.
CASES = {
    "Down": [(f"up{{{NODE}}}", "1x60", "0x60")],
    "DiskAlarm": [(f"rabbitmq_alarms_free_disk_space_watermark{{{NODE}}}", "0x60", "1x60")],
    "DiskFillsUp": [
        (f"rabbitmq_disk_space_available_bytes{{{NODE}}}", "9000-1x60", "9000-30x60"),
        (f"rabbitmq_disk_space_available_limit_bytes{{{NODE}}}", "1000x60", "1000x60"),
    ],
    "PauseLasts": [(f"duemq_paused{{{NODE}}}", "0x60", "1x60")],
    "FileDescriptorsRunOut": [
        (f"rabbitmq_process_open_fds{{{NODE}}}", "70x60", "90x60"),
        (f"rabbitmq_process_max_fds{{{NODE}}}", "100x60", "100x60"),
    ],
    **{
        alert: [
            (f'{name}_bucket{{{NODE},le="{bound}"}}', "0+9x60", "0x60" if bound == "0.1" else "0+9x60")
            for bound in ("0.1", "5", "+Inf")
        ]
        for alert, name in [("DeadlinesAreLate", "duemq_lateness_seconds"), ("SyncsAreSlow", "duemq_sync_seconds")]
    },
    "MessagesWaitTooLong": [(f"{AGE}{{{NODE}}}", "0+30x60", "3000+60x60")],
    "UndeliverableMessages": [(f"duemq_undeliverable_messages{{{NODE}}}", "0x60", "1x60")],
    "UndeliverableMessagesDropped": [(f"duemq_undeliverable_dropped_total{{{NODE}}}", "5x60", "5+1x60")],
    "DelaysIgnored": [(f"duemq_ignored_delays_total{{{NODE}}}", "5x60", "5+1x60")],
    "ClusterNotServing": [(f"duemq_cluster_serving{{{NODE}}}", "1x60", "0x60")],
    "ClusterNodeDown": [(f"duemq_cluster_node_up{{{MEMBER}}}", "1x60", "0x60")],
    "ClusterNodeFallsBehind": [(f"duemq_cluster_node_lag_entries{{{MEMBER}}}", "9000-90x60", "0+90x60")],
    "ClusterElections": [(f"duemq_cluster_term{{{NODE}}}", "1x50 2x9", "1+1x60")],
    "ClusterClockSkew": [(f"duemq_cluster_node_clock_skew_seconds{{{MEMBER}}}", "0.1x60", "-0.6x60")],
}


def promtool(*arguments, text=""):
    program = shutil.which("promtool", path=Path(sys.executable).parent) or shutil.which("promtool")
    if not program:
        pytest.skip("promtool is missing; .ci/install installs it")
    done = subprocess.run([program, *arguments], input=text, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr


def scrape(broker, path="", **options):
    answer = requests.get(f"{broker.http_url}/metrics{path}", auth=("guest", "guest"), timeout=PATIENCE, **options)
    assert answer.ok, answer.text
    return answer


def age(broker, queue=None):
    """That of a queue, or else the total."""
    labels, path = (f'{{vhost="/",queue="{queue}"}}', "/per-object") if queue else ("", "")
    return int(re.search(rf"^{AGE}{re.escape(labels)} (\d+)$", scrape(broker, path).text, re.MULTILINE)[1])


def test_the_age_is_that_of_the_oldest_message_that_is_not_acknowledged(start):
    broker = start()
    for queue in ("q", "other", "empty"):
        broker.declare("/", queue, {"x-max-priority": 9})
    began = time.monotonic()
    for queue in ("q", "other"):
        broker.publish("/", "", queue, ["old"], priority=5)
    wait_until(lambda: age(broker, "q") >= 2)
    assert 2 <= age(broker) <= time.monotonic() - began, "the total is the highest, and never too high"
    assert age(broker, "empty") == 0
    with broker.connect() as connection:
        ch = connection.channel()
        method, _, _ = ch.basic_get("q")
        assert broker.api("GET", "queues", "/", "q")["oldest_message_age"] >= 2
        began = time.monotonic()
        broker.publish("/", "", "q", ["new"], priority=5)
        broker.publish("/", "", "q", ["new"], priority=1)
        ch.basic_ack(method.delivery_tag)
        ch.queue_purge("other")
        assert age(broker) <= time.monotonic() - began
        wait_until(lambda: age(broker, "q") >= 1)
        ch.queue_purge("q")
        assert age(broker) == 0


def test_a_message_that_has_expired_no_longer_counts(start):
    broker = start()
    broker.declare("/", "q")
    broker.publish("/", "", "q", ["old"], expiration="3000")
    wait_until(lambda: age(broker) >= 1 or broker.count("/", "q") == 0)
    began = time.monotonic()
    broker.publish("/", "", "q", ["new"])
    wait_until(lambda: broker.count("/", "q") == 1)
    assert age(broker) <= time.monotonic() - began


def test_the_age_survives_a_crash_and_a_checkpoint(cleanup, tmp_path):
    with running(DueMQ(tmp_path / "data")) as broker:
        broker.declare("/", "q")
        broker.publish("/", "", "q", ["m"])
        wait_until(lambda: age(broker) >= 2)
    with running(DueMQ(tmp_path / "data")) as broker:
        assert age(broker) >= 2
        broker.stop()
    with running(DueMQ(tmp_path / "data")) as broker:
        assert age(broker) >= 2


def test_a_cluster_has_every_metric_of_the_rules_and_a_new_leader_knows_the_age(cleanup, tmp_path):
    nodes, odd = cluster_nodes(tmp_path), 'a "queue" \\ # EOF'
    with running(*nodes):
        wait_until(lambda: nodes[0].request("PUT", "queues", "/", odd, body={"durable": True}).ok)
        nodes[0].publish("/", "", odd, ["m"])
        leader = nodes.pop(nodes[0].api("GET", "cluster")["leader"] - 1)
        wait_until(lambda: age(leader) >= 2)
        for node in (leader, nodes[0]):
            for path in ("", "/per-object", "/detailed?family=queue_metrics&family=queue_delivery_metrics"):
                promtool("check", "metrics", text=scrape(node, path).text)
        used = set(re.findall(r"\b(?:duemq|rabbitmq)_\w+", RULES.read_text()))
        wait_until(lambda: used <= set(re.findall(r"^\w+", scrape(leader).text, re.MULTILINE)))
        leader.kill()
        assert wait_until(lambda: max(map(age, nodes))) >= 2


def test_the_format_is_openmetrics_only_for_a_client_that_asks_for_it(start):
    broker = start()
    plain, asked = scrape(broker), scrape(broker, headers={"Accept": "application/openmetrics-text;version=1.0.0"})
    assert plain.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert "# TYPE duemq_timers_fired_total counter\n" in plain.text
    assert asked.headers["Content-Type"].startswith("application/openmetrics-text")
    assert "# TYPE duemq_timers_fired counter\n" in asked.text and asked.text.endswith("# EOF\n")


def test_each_alert_fires_on_its_fault_and_on_nothing_else(tmp_path):
    assert re.findall(r"alert: DueMQ(\w+)", RULES.read_text()) == list(CASES)
    promtool("check", "rules", "--lint-fatal", RULES)

    def case(faulty):
        series = [
            {"series": name, "values": bad if alert == faulty else sound}
            for alert, all_series in CASES.items()
            for name, sound, bad in all_series
        ]
        firing = [{"labels": f'{{alertname="DueMQ{faulty}"}}', "value": 1}] if faulty else []
        query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "1h", "exp_samples": firing}
        return {"interval": "1m", "input_series": series, "promql_expr_test": [query]}

    tests = tmp_path / "tests.yaml"
    tests.write_text(json.dumps({"rule_files": [str(RULES)], "tests": list(map(case, [None, *CASES]))}))
    promtool("test", "rules", tests)
