"""Mixed traffic for a long time: memory, descriptors and disk level off. The load generator checks every message."""

import itertools
import subprocess
import time

import pytest

from harness.duemq import BINARY, MIB, DueMQ, run_duemq, running
from harness.waiting import wait_until

# These keep their queues for the whole soak.
STEADY = [
    "flow --rate 20 --size 16KiB",
    "mixed-ttl --rate 20 --size 4KiB --delay 100ms..{longest}s",
    "delay-flow --rate 20 --size 4KiB --delay 100ms..{longest}s",
    "churn-connections --rate 5",
]
# These come and go, one after the other.
BURSTS = [
    "backlog --count 6000 --size 8KiB",
    "flow --count 10000 --priorities 5 --fanout 3",
    "keyed --count 5000",
    "flow --count 10000 --transaction 100 --topic-words 4 --bindings 50",
    "delay-flow --count 10000 --delay 10ms..300ms --size 1KiB",
    "queue-ttl --count 10000 --delay 100ms",
    "churn-queues --count 100",
    "churn-channels --count 500",
]
# What the second half may add to the peak of the first: samples catch the checkpoint cycle at different points.
ALLOWANCE = {"memory": 32 * MIB, "descriptors": 6, "disk": 96 * MIB}


@pytest.mark.timeout(0)
def test_memory_descriptors_and_disk_level_off(cleanup, tmp_path, pytestconfig):
    seconds, pause = pytestconfig.getoption("--soak-seconds"), pytestconfig.getoption("--soak-pause")
    # The history of schedules must level off within the test too.
    broker = cleanup.enter_context(running(DueMQ(tmp_path / "data", flags=["--schedule-history=5s"])))
    idle_descriptors = broker.descriptors()
    steady = []
    for shape in STEADY:
        shape = f"{shape.format(longest=seconds // 10)} --duration {seconds}s --broker {broker.url}"
        command = [BINARY, "perf", *shape.split()]
        steady.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
        cleanup.callback(steady[-1].kill)

    rounds, end = [], time.monotonic() + seconds
    while time.monotonic() < end or len(rounds) < 4:
        peak = dict.fromkeys(ALLOWANCE, 0)
        for shape in BURSTS:
            burst = run_duemq("perf", *shape.split(), "--broker", broker.url)
            assert burst.returncode == 0, burst.stdout
            peak = {name: max(most, getattr(broker, name)()) for name, most in peak.items()}
            time.sleep(pause)
        rounds.append(peak)
        print(len(rounds), *itertools.chain(*peak.items()), flush=True)

    for load in steady:
        output = load.communicate()[0]
        assert load.returncode == 0, output
    half = len(rounds) // 2
    for name, allowance in ALLOWANCE.items():
        first, second = (max(peak[name] for peak in part) for part in (rounds[:half], rounds[half:]))
        assert second <= first + allowance, f"{name} grew from {first} to {second}"
    # With nothing left to hold, what leaked shows exactly.
    wait_until(lambda: broker.disk() < 3 * MIB, "the disk is given back")
    wait_until(lambda: broker.descriptors() <= idle_descriptors, "every descriptor is closed")
    broker.stop()
