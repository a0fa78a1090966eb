"""The image, run by buildah as an engine would: with its entrypoint, command, variables and health check."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pika
import pytest
import requests

from harness.network import make_certificates
from harness.process import ROOT, BrokerProcess
from harness.waiting import PATIENCE, wait_until

IMAGE = os.environ.get("DUEMQ_IMAGE", "")
OUTSIDE = "192.0.2.1"
pytestmark = pytest.mark.skipif(not IMAGE, reason="run by .ci/image")


def buildah(*arguments: str) -> str:
    return subprocess.run(
        ["buildah", *arguments], check=True, stdout=subprocess.PIPE, text=True, timeout=PATIENCE
    ).stdout


class Container(BrokerProcess):
    def __init__(self, name: str, mounts: dict[str, Path], variables: dict[str, str], command: list[str]) -> None:
        super().__init__(Path())
        self.config = json.loads(buildah("inspect", "--type=image", IMAGE))["Docker"]["config"]
        options = [f"--volume={source}:{target}" for target, source in mounts.items()]
        self.prefix = ["run", *options, *(f"--env={key}={value}" for key, value in variables.items()), name, "--"]
        self.command = command or self.config["Cmd"]

    def launch(self) -> None:
        self.process = self.spawn(["buildah", *self.prefix, *self.config["Entrypoint"], *self.command])

    def await_ready(self) -> None:
        wait_until(lambda: "Server startup complete" in self.log() or not self.is_running())
        assert self.is_running(), self.log()
        self.listens_on(5672, 15672)
        self.pid = json.loads(self.exec("rabbitmqctl", "status", "--formatter=json"))["pid"]

    def exec(self, *command: str) -> str:
        return buildah(*self.prefix, *command)

    def stop(self) -> None:
        """An engine signals the container's first process alone."""
        if self.is_running():
            os.kill(self.pid, signal.SIGTERM)
        assert self.exit_code() == 0 and "stopping" in self.log(), self.log()


@pytest.fixture(scope="module")
def root_filesystem():
    """Making one copies the whole image, so the tests share it, and write only to their mounts."""
    name = buildah("from", "--pull-never", IMAGE).strip()
    # buildah 1.28 picks by chance between the image's volume and a mount at its path. `run` always mounts one.
    buildah("config", "--volume=/var/lib/rabbitmq-", name)
    yield name
    buildah("rm", name)


@pytest.fixture
def run(root_filesystem, cleanup, tmp_path):
    def run(mounts=None, command=(), **variables):
        mounts = {"/var/lib/rabbitmq": tmp_path / "anonymous"} | (mounts or {})
        for source in mounts.values():
            source.exists() or source.mkdir()
        container = Container(root_filesystem, mounts, variables, list(command))
        cleanup.callback(lambda: print(container.log()))
        cleanup.callback(lambda: container.kill())
        container.start()
        cleanup.callback(container.stop)
        return container

    return run


def login_from_outside(user, password, vhost="/"):
    credentials = pika.PlainCredentials(user, password)
    pika.BlockingConnection(pika.ConnectionParameters(OUTSIDE, virtual_host=vhost, credentials=credentials)).close()


def test_it_runs_the_readmes_example_is_healthy_and_stops_gracefully(run):
    container = run()
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    subprocess.run([sys.executable, "-c", example], check=True, timeout=PATIENCE)
    container.exec(*container.config["Healthcheck"]["Test"][1:])
    container.exec("rabbitmq-diagnostics", "-q", "check_port_connectivity")
    assert re.search(r"Uid:\s+999\s+999", Path(f"/proc/{container.pid}/status").read_text())
    assert list(container.config["Volumes"]) == ["/var/lib/rabbitmq"]
    assert "rabbitmq_queues 1" in requests.get(f"http://{OUTSIDE}:15692/metrics").text
    container.exec("test", "-s", "/etc/ssl/certs/ca-certificates.crt")
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        login_from_outside("guest", "guest")
    assert "set RABBITMQ_DEFAULT_USER=guest" in container.log()
    container.stop()

    container.exec("docker-entrypoint.sh", "check")
    listed = run().exec("rabbitmqctl", "list_schedules", "amq.default")
    assert "order-42" in listed and "order-41" not in listed


@pytest.mark.parametrize(
    ("target", "data", "theirs"),
    [
        ("/var/lib/duemq", "", ""),
        ("/var/lib/rabbitmq", "duemq", "mnesia/rabbit@a"),
        ("/var/lib/rabbitmq/mnesia", "duemq", "rabbit@a"),
    ],
)
def test_data_lands_on_the_volume_and_rabbitmqs_is_untouched(run, tmp_path, target, data, theirs):
    volume = tmp_path / "volume"
    (volume / theirs).mkdir(parents=True)
    file = volume / theirs / "schema.DAT"
    file.write_text("theirs")
    before = file.stat()
    container = run(
        {target: volume}, RABBITMQ_DEFAULT_USER="ann", RABBITMQ_DEFAULT_PASS="a", RABBITMQ_DEFAULT_VHOST="shop"
    )
    login_from_outside("ann", "a", "shop")
    assert (volume / data / "manifest").exists()
    assert ("was not read" in container.log()) == bool(theirs)
    assert file.stat() == before


def test_a_command_enables_plugins_and_starts_the_server(run):
    script = "rabbitmq-plugins enable --offline rabbitmq_delayed_message_exchange && exec rabbitmq-server"
    run(command=["sh", "-c", script], RABBITMQ_DEFAULT_USER="guest", RABBITMQ_DEFAULT_PASS="guest")
    login_from_outside("guest", "guest")
    assert requests.get(f"http://{OUTSIDE}:15672/api/whoami", auth=("guest", "guest")).ok


def test_it_reads_mounted_settings(run, tmp_path):
    folder = tmp_path / "etc"
    (folder / "conf.d").mkdir(parents=True)
    make_certificates(folder)
    os.chown(folder / "localhost.key", 999, 999)
    files = "ssl_options.certfile = /etc/rabbitmq/localhost.pem\nssl_options.keyfile = /etc/rabbitmq/localhost.key"
    (folder / "rabbitmq.conf").write_text(f"listeners.ssl.default = 5671\n{files}")
    (folder / "conf.d/10-guest.conf").write_text("loopback_users.guest = false")
    container = run({"/etc/rabbitmq": folder}, ["rabbitmq-server"])
    login_from_outside("guest", "guest")
    container.exec("rabbitmq-diagnostics", "check_port_listener", "5671")
    assert "started TLS (SSL) listener on 0.0.0.0:5671" in container.log()
