"""The system clock as one process sees it through libfaketime. The machine's own is never set."""

import time
from dataclasses import replace
from pathlib import Path

from faults.traffic import Route, plain

LIBRARY = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)


def faked(*settings: str) -> tuple[str, ...]:
    assert LIBRARY, "libfaketime is not installed"
    return ("env", f"LD_PRELOAD={LIBRARY}", "FAKETIME_DONT_FAKE_MONOTONIC=1", *settings)


def running_from(epoch_ms: int) -> tuple[str, ...]:
    """A wrapper whose clock shows this time now, and runs on."""
    return faked(f"FAKETIME={epoch_ms // 1000 - int(time.time()):+d}")


class SystemClock:
    def __init__(self, file: Path) -> None:
        self.wrapper, self.file = faked("FAKETIME_NO_CACHE=1", f"FAKETIME_TIMESTAMP_FILE={file}"), file
        self.step_to(0)

    def step_to(self, offset_ms: int) -> None:
        """Sets how far it is ahead of the real one."""
        self.offset_ms = offset_ms
        self.file.with_suffix(".new").write_text(f"{offset_ms // 1000:+d}\n")
        self.file.with_suffix(".new").rename(self.file)

    def dated(self, from_now_ms: int) -> Route:
        """A way into the queue `dated`, at a date that is so far off by this clock."""
        due = int(time.time() * 1000) + self.offset_ms + from_now_ms
        return replace(plain("dated"), headers=lambda _: {"x-opt-delivery-time": due})
