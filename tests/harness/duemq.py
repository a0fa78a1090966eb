"""The `duemq` binary: as a broker, as the nodes of a cluster, and as a command."""

import contextlib
import os
import re
import select
import signal
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.network import free_ports
from harness.process import ROOT, BrokerProcess
from harness.waiting import PATIENCE

BINARY = os.path.abspath(os.environ.get("DUEMQ", ROOT / "target/debug/duemq"))
MIB = 1 << 20


def run_duemq(*arguments: object) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end. Its two outputs come as one."""
    command = [BINARY, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=2 * PATIENCE)


class DueMQ(BrokerProcess):
    """`duemq serve` on a data folder. It has no ports if it ended before it was ready."""

    def __init__(self, folder: Path, wrapper: Sequence[str] = (), flags: Sequence[str] = ()) -> None:
        super().__init__(folder)
        self.wrapper, self.flags = wrapper, list(flags)

    def serve_tls(self, certificates: Path) -> None:
        self.amqps_port, self.https_port = free_ports(2)
        self.flags += [f"--amqps-listen=127.0.0.1:{self.amqps_port}", f"--https-listen=127.0.0.1:{self.https_port}"]
        self.flags += [f"--tls-cert={certificates}/localhost.pem", f"--tls-key={certificates}/localhost.key"]

    def launch(self) -> None:
        listeners = ["--amqp-listen=127.0.0.1:0", "--http-listen=127.0.0.1:0"]
        command = [*self.wrapper, BINARY, "serve", f"--data-dir={self.folder}", *listeners, *self.flags]
        self.amqp_port = self.http_port = None
        self.process = self.spawn(command, stdout=subprocess.PIPE)

    def await_ready(self) -> None:
        assert self.process.stdout and select.select([self.process.stdout], [], [], PATIENCE)[0], "it never got ready"
        ready = rb"DueMQ is ready: amqp://[\d.]+:(\d+) http://[\d.]+:(\d+)\n"
        if ports := re.fullmatch(ready, self.process.stdout.readline()):
            self.listens_on(*map(int, ports.groups()))

    def ctl(self, *arguments: object) -> str:
        done = run_duemq("ctl", "--data-dir", self.folder, *arguments)
        assert done.returncode == 0, done.stdout
        return done.stdout

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def manifest(self) -> bytes:
        """Each checkpoint changes it."""
        return (self.folder / "manifest").read_bytes()

    def format_version(self) -> int:
        return int.from_bytes(self.manifest()[8:12], "little")

    def memory(self, field: str = "VmRSS") -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def disk(self) -> int:
        """What the folder takes beside the reserve. A file may go while this looks."""
        usage = subprocess.run(["du", "-sB1", "--exclude=reserve", self.folder], capture_output=True, text=True)
        return int(usage.stdout.split()[0])


@contextlib.contextmanager
def running(*brokers: DueMQ) -> Iterator[DueMQ]:
    """Starts them side by side, as the nodes of a cluster need, and gives the first. Kills them at the end."""
    with contextlib.ExitStack() as stack:
        for broker in brokers:
            broker.launch()
            stack.callback(lambda it=broker: print(f"The log of a broker on {it.folder}:\n{it.log()[-4000:]}"))
            stack.callback(broker.kill)
        for broker in brokers:
            broker.await_ready()
        yield brokers[0]


def cluster_nodes(parent: Path, wrapper: Sequence[str] = (), cluster_ports: Sequence[int] = ()) -> list[DueMQ]:
    """Three that are not started yet, on the folders 1, 2 and 3."""
    secret, ports = parent / "secret", dict(enumerate(cluster_ports or free_ports(3), 1))
    secret.write_text("a secret that is only for this test")
    secret.chmod(0o600)
    peers = ",".join(f"{number}=127.0.0.1:{port}" for number, port in ports.items())
    alike = [f"--peers={peers}", f"--cluster-secret-file={secret}"]
    return [
        DueMQ(parent / str(number), wrapper, [f"--node-id={number}", f"--cluster-listen=127.0.0.1:{port}", *alike])
        for number, port in ports.items()
    ]
