"""Ports and certificates for servers on loopback."""

import socket
import subprocess
from pathlib import Path


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


def make_certificates(folder: Path) -> None:
    """ca.pem, and localhost.pem with localhost.key, which serves as a server's and as a client's."""
    new = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    for line in [
        f"{new} -subj /CN=test-ca -keyout ca.key -out ca.pem",
        f"{new} -subj /CN=localhost -keyout localhost.key -out localhost.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
    ]:
        subprocess.run(line.split(), cwd=folder, check=True, capture_output=True)
