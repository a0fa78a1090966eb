"""Runs `duemq migrate`."""

import subprocess
from urllib.parse import quote

from harness.broker import PASSWORD
from harness.duemq import BINARY
from harness.waiting import PATIENCE

INCOMPLETE = 3
QUORUM = {"x-queue-type": "quorum"}


def migrate_command(source, target, vhost=None, user="guest"):
    """`user` is the login on the target."""
    password = "guest" if user == "guest" else quote(PASSWORD, safe="")
    return [
        BINARY,
        "migrate",
        f"--from=http://guest:guest@127.0.0.1:{source.http_port}",
        f"--to=http://{user}:{password}@127.0.0.1:{target.http_port}",
        *([f"--vhost={vhost}"] if vhost else []),
    ]


def run(command, *flags, status=0):
    done = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=PATIENCE)
    output = done.stdout + done.stderr
    assert done.returncode == status and "s3cret" not in output, output
    return output


def numbered(count, prefix=""):
    return [f"{prefix}{n}".encode() for n in range(count)]


def fill(broker, vhost, queue, bodies, arguments=None, **flags):
    broker.declare(vhost, queue, arguments, **flags)
    broker.publish(vhost, "", queue, bodies)


def drain(broker, vhost, queue):
    """The bodies of all ready messages."""
    count = broker.count(vhost, queue)
    return [body for _, _, body in broker.take(vhost, queue, count)] if count else []


def settings(duemq, vhost, queue):
    """What a queue's arguments and policies come to, without the keys that only stand in for others."""
    shown = duemq.api("GET", "queues", vhost, queue).get("effective_settings", {})
    return {key: it["value"] for key, it in shown.items() if key not in ("queue-version", "queue-mode")}
