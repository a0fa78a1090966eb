"""The brokers that run on a fixture's folders: a single node, or the members of a cluster."""

import contextlib
import fcntl
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from faults.clock import running_from
from harness.duemq import DueMQ, cluster_nodes, run_duemq, running
from harness.waiting import wait_until

FIXTURES = Path(__file__).parent / "fixtures"
# The members' addresses are stored in their folders. These ports lie below those that the kernel hands out.
CLUSTER_PORTS = (25701, 25702, 25703)


@contextlib.contextmanager
def cluster_ports() -> Iterator[None]:
    """Waits until no other test uses them."""
    with Path(tempfile.gettempdir(), "duemq-upgrade-ports.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class Deployment:
    def __init__(self, parent: Path, kind: str, date: int) -> None:
        self.parent = parent
        self.nodes = cluster_nodes(parent, (), CLUSTER_PORTS) if kind == "cluster" else [DueMQ(parent / "data")]
        self.set_clock(date)

    @classmethod
    def unpack(cls, archive: Path, parent: Path, date: int) -> "Deployment":
        with tarfile.open(archive) as opened:
            opened.extractall(parent, filter="data")
        if (parent / "backup").exists():
            restore = run_duemq("restore", parent / "backup", "--data-dir", parent / "data")
            assert restore.returncode == 0, restore.stdout
        return cls(parent, kind_of(archive), date)

    def set_clock(self, date: int) -> None:
        """For the next start."""
        wrapper = running_from(date)
        for node in self.nodes:
            node.wrapper = wrapper

    @contextlib.contextmanager
    def serving(self) -> Iterator[DueMQ]:
        """Gives a node to talk to. All are killed at the end."""
        with running(*self.nodes) as first:
            for node in self.nodes:
                assert node.amqp_port, node.log()[-4000:]
                node.ctl("await_startup")
            yield first

    def leaders(self) -> Iterator[DueMQ]:
        """Makes each node lead in turn, so that it answers from its own copy."""
        for number, node in enumerate(self.nodes, 1):
            if len(self.nodes) > 1:
                wait_until(lambda n=number, it=node: takes_the_lead(it, n), f"node {number} leads")
            yield node


def kind_of(archive: Path) -> str:
    return archive.name.removesuffix(".tar.xz")


def takes_the_lead(node: DueMQ, number: int) -> bool:
    node.request("POST", "cluster", "leader", body={"node": number})
    members = node.request("GET", "nodes")
    return members.ok and members.json()[0]["name"] == f"duemq@node{number}"
