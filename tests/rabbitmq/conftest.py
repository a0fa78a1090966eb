"""A host on which links to the binary have the names of RabbitMQ's programs, and /etc and /var are the test's own."""

import re
import subprocess
from pathlib import Path

import pika
import pytest

from harness.duemq import BINARY, DueMQ, running
from harness.waiting import PATIENCE

ANY_PORT = "127.0.0.1:0"


class Server(DueMQ):
    def __init__(self, host: "Host", line: list[str]) -> None:
        super().__init__(host.root / "var/lib/duemq")
        self.host, self.line = host, line

    def launch(self) -> None:
        self.process = self.spawn(self.line, stdout=subprocess.PIPE, env=self.host.env, cwd=self.host.root)

    def ports(self, scheme: str) -> list[int]:
        return [int(port) for port in re.findall(rf"listening on {scheme}://\S+:(\d+)", self.log())]

    def login(self, user: str, password: str, vhost: str = "/", **overrides: object) -> pika.BlockingConnection:
        return self.connect(vhost, credentials=pika.PlainCredentials(user, password), **overrides)


class Host:
    def __init__(self, root: Path, cleanup) -> None:
        self.root, self.cleanup = root, cleanup
        self.env = {"SYS_PREFIX": str(root), "TMPDIR": str(root), "PATH": f"{root}/bin:/usr/bin:/bin"}
        self.env |= {f"DUEMQ_{name}_LISTEN": ANY_PORT for name in ("AMQP", "HTTP", "METRICS")}
        (root / "bin").mkdir()
        for name in ("duemq", "rabbitmqctl", "rabbitmq-diagnostics", "rabbitmq-plugins", "rabbitmq-server"):
            (root / "bin" / name).symlink_to(BINARY)

    def write(self, name: str, text: str) -> Path:
        """A name is one in /etc/rabbitmq."""
        path = self.root / "etc/rabbitmq" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    def serve(self, line: str = "rabbitmq-server") -> Server:
        server = self.cleanup.enter_context(running(Server(self, line.split())))
        assert server.url or server.ports("amqps"), server.log()
        return server

    def run(self, script: str, code: int = 0) -> str:
        """Gives both outputs."""
        options = {"env": self.env, "cwd": self.root, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(["sh", "-ec", script], text=True, timeout=PATIENCE, **options)
        assert done.returncode == code, done.stdout
        return done.stdout

    def refusal(self) -> str:
        return self.run("exec rabbitmq-server", 1)


@pytest.fixture
def host(tmp_path, cleanup):
    return Host(tmp_path, cleanup)
