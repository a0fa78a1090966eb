"""What both programs share: a real worker process, and the check for earliness."""

import contextlib
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator

PATIENCE = 40  # seconds to wait for a task


@contextlib.contextmanager
def running(*command: str) -> Iterator[None]:
    """Runs `python -m COMMAND` in this folder. Its log is shown only after a failure."""
    with tempfile.TemporaryFile("w+") as log:
        folder = pathlib.Path(__file__).parent
        process = subprocess.Popen([sys.executable, "-m", *command], cwd=folder, stdout=log, stderr=log)
        try:
            try:
                yield
            finally:
                process.terminate()
                status = process.wait(PATIENCE)
            assert status == 0, f"the worker ended with status {status}"
        except BaseException:
            process.kill()
            log.seek(0)
            sys.stderr.write(log.read())
            raise


def report(what: str, due: float, ran: float) -> None:
    """Both are epoch seconds. Dramatiq cuts its times to whole milliseconds."""
    assert ran >= due - 0.001, f"{what} ran {due - ran:.3f} s early"
    print(f"{what} ran {(ran - due) * 1000:.0f} ms after its time")
