"""`duemq perf` carries its load over AMQP 1.0 to both brokers. It checks every message, and fails if one is wrong."""

import pytest

from harness.duemq import run_duemq


def perf(broker, *options):
    done = run_duemq("perf", f"--broker=amqp10://127.0.0.1:{broker.amqp_port}", "--count=600", *options)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("options", [["flow"], ["flow", "--queues=3", "--clients=1", "--headers=2", "--priorities=3"]])
def test_messages_flow_through_either_broker(start, shared_rabbit, options):
    perf(start(), *options)
    perf(shared_rabbit, *options)


@pytest.mark.parametrize("workload", ["delay-flow", "mixed-ttl"])
def test_timed_messages_arrive_and_none_is_early(start, workload):
    perf(start(), workload, "--delay=100ms..300ms")
