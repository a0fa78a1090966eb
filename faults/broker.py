"""The `duemq` binary as a process: started, watched, signalled and ended."""

import contextlib
import os
import re
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

PATIENCE = 60.0  # seconds to wait for something that must happen
MIB = 1 << 20


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


def duemq(*arguments: object) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end. Its two outputs come as one."""
    command = [os.environ["DUEMQ"], *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=2 * PATIENCE)


class Broker:
    """One run of `duemq serve`. `port` is `None` if it ended before it was ready."""

    def __init__(self, folder: Path, wrapper: tuple[str, ...] = ()) -> None:
        self.folder = folder
        self._log = tempfile.TemporaryFile()
        listeners = ["--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]
        command = [*wrapper, os.environ["DUEMQ"], "serve", "--data-dir", str(folder), *listeners]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=self._log)
        self.port: int | None = None
        self.http_port: int | None = None

    def wait_until_ready(self) -> None:
        assert self.process.stdout and select.select([self.process.stdout], [], [], PATIENCE)[0], "it never got ready"
        if ready := re.search(rb"amqp://[\d.]+:(\d+) .*http://[\d.]+:(\d+)", self.process.stdout.readline()):
            self.port, self.http_port = map(int, ready.groups())

    @property
    def url(self) -> str:
        assert self.port, f"the broker did not start:\n{self.log()}"
        return f"amqp://guest:guest@127.0.0.1:{self.port}/%2F"

    def log(self) -> str:
        return os.pread(self._log.fileno(), 16 * MIB, 0).decode(errors="replace")

    def is_running(self) -> bool:
        return self.process.poll() is None

    def exit_code(self) -> int:
        return self.process.wait(PATIENCE)

    def kill(self) -> None:
        self.process.kill()
        self.exit_code()

    def stop(self) -> None:
        self.process.send_signal(signal.SIGTERM)
        assert self.exit_code() == 0, self.log()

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
def running(folder: Path, wrapper: tuple[str, ...] = ()) -> Iterator[Broker]:
    broker = Broker(folder, wrapper)
    try:
        broker.wait_until_ready()
        yield broker
    finally:
        broker.kill()
