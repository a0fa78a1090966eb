"""A broker as a process on loopback: started, watched, signalled and ended."""

import os
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from harness.broker import Broker
from harness.waiting import PATIENCE

ROOT = Path(__file__).resolve().parents[2]


class BrokerProcess(Broker, ABC):
    """It can be started again after it has ended. The log then goes on."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.amqp_port: int | None = None
        self.http_port: int | None = None
        self._log = tempfile.TemporaryFile("a+b")

    @abstractmethod
    def launch(self) -> None: ...

    @abstractmethod
    def await_ready(self) -> None: ...

    def start(self) -> None:
        self.launch()
        self.await_ready()

    def spawn(self, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        """In a process group of its own, so that a signal also reaches what a wrapper or a script has started."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._log, "stderr": self._log}
        return subprocess.Popen(command, start_new_session=True, **streams | options)

    def listens_on(self, amqp_port: int, http_port: int) -> None:
        self.amqp_port, self.http_port = amqp_port, http_port
        self.url, self.http_url = f"amqp://guest:guest@127.0.0.1:{amqp_port}/%2F", f"http://127.0.0.1:{http_port}"

    def log(self) -> str:
        return os.pread(self._log.fileno(), os.fstat(self._log.fileno()).st_size, 0).decode(errors="replace")

    def is_running(self) -> bool:
        return self.process.poll() is None

    def exit_code(self) -> int:
        return self.process.wait(PATIENCE)

    def signal(self, how: int) -> None:
        if self.is_running():
            os.killpg(self.process.pid, how)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.exit_code()

    def stop(self) -> None:
        assert self.is_running(), f"the broker had ended by itself:\n{self.log()[-4000:]}"
        self.signal(signal.SIGTERM)
        assert self.exit_code() == 0, self.log()[-4000:]
