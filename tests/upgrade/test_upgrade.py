"""The current build shows of each fixture what the release that made it showed, wherever its first start is cut off."""

import json
import lzma
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path

import pytest
import requests

from faults.clock import LIBRARY
from harness.duemq import MIB, DueMQ, run_duemq, running
from harness.waiting import wait_until
from upgrade.dates import AFTER_DEADLINES, BETWEEN_DEADLINES, OPENED
from upgrade.deployment import FIXTURES, Deployment, cluster_ports, kind_of
from upgrade.observation import differences, look, use

pytestmark = [
    pytest.mark.skipif(not LIBRARY, reason="needs libfaketime"),
    pytest.mark.timeout(900),  # the tests of a cluster wait for each other
]
ARCHIVES = sorted(FIXTURES.glob("*/*.tar.xz"))
CALLS = {
    "write": "/^pwrite",
    "sync": "fsync,fdatasync",
    "resize": "ftruncate,fallocate",
    "rename": "/^(rename|link|mkdir)",
    "unlink": "/^(unlink|rmdir)",
}


def name_of(archive):
    return f"{archive.parent.name}-{kind_of(archive)}"


@pytest.fixture(params=ARCHIVES, ids=name_of)
def archive(request, cleanup):
    if kind_of(request.param) == "cluster":
        cleanup.enter_context(cluster_ports())
    return request.param


@pytest.fixture
def recorded(archive):
    return json.loads(lzma.decompress(archive.with_name(f"{kind_of(archive)}.json.xz").read_bytes()))


@pytest.fixture
def deployment(archive, tmp_path):
    return Deployment.unpack(archive, tmp_path, OPENED)


def assert_same(recorded, shown, when=""):
    found = list(differences(recorded, shown))
    assert not found, "\n".join([f"{len(found)} differences {when}", *found[:20]])


def test_all_is_there_and_works_at_the_first_start(start, tmp_path, deployment, recorded):
    with deployment.serving() as broker:
        assert {node.format_version() for node in deployment.nodes} == {start(tmp_path / "new").format_version()}
        assert_same(recorded["opened"], look(broker))
        assert_same(recorded["used"], use(broker))


def test_the_first_start_on_a_full_volume_uses_the_reserve(mount, archive, recorded):
    volume = mount(512 * MIB)
    deployment = Deployment.unpack(archive, volume.path, OPENED)
    for node in deployment.nodes:
        with (node.folder / "reserve").open("wb") as reserve:
            os.posix_fallocate(reserve.fileno(), 0, 30 * MIB)
    os.sync()
    volume.fill()
    with deployment.serving() as broker:
        volume.unfill()
        wait_until(lambda: broker.request("GET", "health", "checks", "alarms").ok, "the alarm has ended")
        assert_same(recorded["opened"], look(broker))


def test_every_node_has_all_after_a_crash_a_checkpoint_and_a_stop(deployment, recorded):
    def assert_each_has_all(when):
        for leader in deployment.leaders():
            assert_same(recorded["opened"], look(leader), when)

    with deployment.serving():
        assert_each_has_all("at the first start")
    with deployment.serving() as broker:
        assert_each_has_all("after a crash")
        before = {node: node.manifest() for node in deployment.nodes}
        broker.api("PUT", "vhosts", "new")
        broker.api("DELETE", "vhosts", "new")
        wait_until(lambda: all(node.manifest() != old for node, old in before.items()), "each has a checkpoint")
    with deployment.serving():
        assert_each_has_all("after a checkpoint")
        for node in deployment.nodes:
            node.stop()
    with deployment.serving() as broker:
        assert_each_has_all("after a stop")
        assert_same(recorded["used"], use(broker))


@pytest.mark.parametrize("upgraded", ["before", "after"])
@pytest.mark.parametrize("scene", ["between_deadlines", "after_deadlines"])
def test_deadlines_act_at_their_time(deployment, recorded, scene, upgraded):
    if upgraded == "before":
        with deployment.serving():
            pass
    deployment.set_clock({"between_deadlines": BETWEEN_DEADLINES, "after_deadlines": AFTER_DEADLINES}[scene])
    with deployment.serving() as broker:
        end = time.monotonic() + 20
        while any(differences(recorded[scene], shown := look(broker))) and time.monotonic() < end:
            time.sleep(0.1)
        assert_same(recorded[scene], shown)


@pytest.mark.parametrize("archive", [it for it in ARCHIVES if kind_of(it) != "cluster"], ids=name_of, indirect=True)
def test_check_passes_before_and_after_and_changes_nothing(deployment):
    [node] = deployment.nodes
    manifest, before = node.manifest(), run_duemq("check", "--data-dir", node.folder)
    assert before.returncode == 0 and node.manifest() == manifest, before.stdout
    with deployment.serving():
        node.stop()
    after = run_duemq("check", "--data-dir", node.folder)
    assert after.returncode == 0, after.stdout


def with_a_kill(node, calls, nth):
    """The same node, killed when one of its threads gets to the nth of one of these calls."""
    strace = ["strace", "-f", "-o/dev/null", f"--trace={calls}", f"--inject={calls}:signal=KILL:when={nth}"]
    return DueMQ(node.folder, [*strace, *node.wrapper], node.flags)


def serves(node):
    try:
        return node.is_running() and node.request("GET", "health", "checks", "ready-to-serve-clients").ok
    except requests.RequestException:
        return False


def all_get_through(nodes):
    """Starts them, waits until they serve or too few are left for that, and stops them."""
    with running(*nodes):
        wait_until(lambda: any(map(serves, nodes)) or 2 * sum(it.is_running() for it in nodes) < len(nodes))
        for node in nodes:
            node.signal(signal.SIGTERM)
        for node in nodes:
            assert node.exit_code() in (0, -signal.SIGKILL), node.log()
        return not any(node.exit_code() for node in nodes)


def kill_points():
    """Each of the first calls, and then ever fewer."""
    nth = 1
    while nth < 10_000:
        yield nth
        nth += 1 + nth // 12
    pytest.fail("the first start never ends")


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("call", CALLS)
def test_a_first_start_that_is_killed_loses_nothing(archive, recorded, tmp_path, call):
    for nth in kill_points():
        with tempfile.TemporaryDirectory(dir=tmp_path) as scratch:
            deployment = Deployment.unpack(archive, Path(scratch), OPENED)
            if all_get_through([with_a_kill(node, CALLS[call], nth) for node in deployment.nodes]):
                assert nth > 1 or call in ("resize", "unlink"), "strace killed nothing"
                print(f"There are fewer than {nth} such calls.")
                return
            with deployment.serving():
                for leader in deployment.leaders():
                    assert_same(recorded["opened"], look(leader), f"after a kill at {call} {nth}")
