"""A proxy on loopback that serves a broker's console over HTTPS, as the manual asks of one."""

import contextlib
import http.client
import ssl
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness.network import make_certificates


@contextlib.contextmanager
def https_proxy(folder: Path, port: int) -> Iterator[str]:
    """Gives its address."""

    class Relay(BaseHTTPRequestHandler):
        def relay(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as broker:
                broker.request(self.command, self.path, body, {**self.headers, "X-Forwarded-For": "203.0.113.7"})
                answer = broker.getresponse()
                self.send_response_only(answer.status)
                for name, value in answer.getheaders():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(answer.read())

        do_GET = do_POST = relay

    make_certificates(folder)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "localhost.pem", folder / "localhost.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://localhost:{server.server_port}"
        server.shutdown()
