"""A real HAProxy in front of ports on loopback."""

import contextlib
import shutil
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

FAR = "203.0.113.7"  # of a range that is kept for documentation


@contextlib.contextmanager
def haproxy(folder: Path, port: int, version: int, client: str | None = None) -> Iterator[int]:
    """Gives the port that leads to `port`. With `client`, the proxy says that this is where connections come from."""
    binary = shutil.which("haproxy", path="/usr/sbin:/usr/local/sbin:/usr/bin") or pytest.skip("HAProxy is missing")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        settings = folder / f"haproxy-{listener.getsockname()[1]}.cfg"
        source = f"tcp-request connection set-src {'ipv6' if ':' in client else 'ipv4'}({client})" if client else ""
        settings.write_text(f"""
global
    maxconn 50
listen broker
    mode tcp
    timeout connect 90s
    timeout client 90s
    timeout server 90s
    bind fd@{listener.fileno()}
    {source}
    server broker 127.0.0.1:{port} {"send-proxy-v2" if version == 2 else "send-proxy"}
""")
        with subprocess.Popen([binary, "-db", "-f", settings], pass_fds=[listener.fileno()]) as process:
            try:
                yield listener.getsockname()[1]
            finally:
                process.kill()
