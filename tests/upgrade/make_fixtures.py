"""Makes the fixtures of the release whose binary DUEMQ names, and records what that release shows of them.

DUEMQ=path/to/duemq PYTHONPATH=tests .venv/bin/python -m upgrade.make_fixtures NAME
"""

import json
import lzma
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from faults.stored_folder import without_owner
from harness.duemq import DueMQ
from harness.waiting import wait_until
from upgrade.contents import Contents
from upgrade.dates import AFTER_DEADLINES, BETWEEN_DEADLINES, MADE, OPENED
from upgrade.deployment import FIXTURES, Deployment, cluster_ports
from upgrade.observation import VHOSTS, look, use

SCENES: dict[str, tuple[int, Callable[[DueMQ], Any]]] = {
    "opened": (OPENED, look),
    "used": (OPENED, use),
    "between_deadlines": (BETWEEN_DEADLINES, look),
    "after_deadlines": (AFTER_DEADLINES, look),
}


def await_checkpoints(nodes: list[DueMQ]) -> list[bytes]:
    before = {node: node.manifest() for node in nodes}
    wait_until(lambda: all(node.manifest() != manifest for node, manifest in before.items()), "each has a checkpoint")
    return [node.manifest() for node in nodes]


def fill(deployment: Deployment, kind: str) -> None:
    """Two rounds of runs, then a log tail that has a vhost of its own and changes to what the runs hold."""
    nodes = deployment.nodes
    with deployment.serving():
        leader = next(deployment.leaders())
        checkpointed = Contents(leader, VHOSTS[0])
        await_checkpoints(nodes)
        checkpointed.change()
        manifests = await_checkpoints(nodes)
        checkpointed.change()
        logged = Contents(leader, VHOSTS[1])
        if kind == "cluster":
            nodes[-1].kill()  # so that it has to catch up from a log of the old format
        logged.change()
        time.sleep(0.2)  # for the shortest delays and TTLs
        assert [node.manifest() for node in nodes] == manifests, "a checkpoint emptied the log; try again"
        if kind == "backup":
            leader.ctl("backup", deployment.parent / "backup")


def pack(folders: list[Path], archive: Path) -> None:
    with tarfile.open(archive, "x:xz") as opened:
        for folder in folders:
            opened.add(folder, folder.name, filter=without_owner)


def observe(archive: Path, date: int, how: Callable[[DueMQ], Any]) -> Any:
    with tempfile.TemporaryDirectory() as scratch, Deployment.unpack(archive, Path(scratch), date).serving() as broker:
        time.sleep(2)  # for all that has fallen due
        return how(broker)


def make(folder: Path, kind: str) -> None:
    archive = folder / f"{kind}.tar.xz"
    with tempfile.TemporaryDirectory() as scratch:
        deployment = Deployment(Path(scratch), kind, MADE)
        fill(deployment, kind)
        pack([Path(scratch, "backup")] if kind == "backup" else [node.folder for node in deployment.nodes], archive)
    record = {name: observe(archive, *scene) for name, scene in SCENES.items()}
    (folder / f"{kind}.json.xz").write_bytes(lzma.compress(json.dumps(record, indent=1).encode()))


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = FIXTURES / sys.argv[1]
    folder.mkdir(parents=True)
    with cluster_ports():
        for kind in ["node", "backup", "cluster"]:
            make(folder, kind)


if __name__ == "__main__":
    main()
