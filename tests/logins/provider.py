"""An OAuth 2 identity provider on loopback: it signs tokens, and serves a discovery document and its keys."""

import functools
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from logins.authority import Authority

EVERYTHING = "rabbitmq.configure:*/* rabbitmq.write:*/*/* rabbitmq.read:*/*/*"
ADMINISTRATOR = f"{EVERYTHING} rabbitmq.tag:administrator"
_making_keys = threading.Lock()


def private_key(algorithm: str, name: str = "") -> Any:
    """A test and a fetch may ask at the same time, and must get the same key."""
    with _making_keys:
        return _private_key(algorithm, name)


@functools.cache
def _private_key(algorithm: str, name: str) -> Any:
    match algorithm:
        case "ES256" | "ES384":
            return ec.generate_private_key(ec.SECP256R1() if algorithm == "ES256" else ec.SECP384R1())
        case "EdDSA":
            return ed25519.Ed25519PrivateKey.generate()
        case _:
            return rsa.generate_private_key(65537, 2048)


class Provider:
    def __init__(self, authority: Authority) -> None:
        self.keys: dict[str, str] = {"first": "RS256"}  # the algorithm of each that is published
        self.fetches: list[float] = []
        self.fault: tuple[int, bytes] | None = None  # what it answers instead
        self.answering = threading.Event()
        self.answering.set()
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                provider.answering.wait()
                status, body = provider.fault or provider.answer(self.path)
                self.send_response(status)
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(authority.folder / "localhost.pem", authority.folder / "localhost.key")
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        self.server.handle_error = lambda *_: None  # a broker hangs up on a bad answer
        self.issuer = self.own_name = f"https://localhost:{self.server.server_port}/realm"
        self.flags = [
            "--oauth2-resource-server-id=rabbitmq",
            f"--oauth2-issuer={self.issuer}",
            f"--oauth2-https-cacertfile={authority.pem}",
        ]
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()

    def close(self) -> None:
        self.answering.set()
        self.server.shutdown()
        self.server.server_close()

    def answer(self, path: str) -> tuple[int, bytes]:
        if path == "/realm/.well-known/openid-configuration":
            return 200, json.dumps({"issuer": self.own_name, "jwks_uri": f"{self.issuer}/keys"}).encode()
        if path != "/realm/keys":
            return 404, b""
        self.fetches.append(time.monotonic())
        keys = [{"kid": "for-encryption", "kty": "RSA", "use": "enc", "alg": "RSA-OAEP", "n": "AQAB", "e": "AQAB"}]
        for name, algorithm in self.keys.items():
            jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(private_key(algorithm, name).public_key(), as_dict=True)
            keys.append(jwk | {"kid": name, "alg": algorithm, "use": "sig"})
        return 200, json.dumps({"keys": keys}).encode()

    def claims(self, scope: object = EVERYTHING, **more: object) -> dict[str, object]:
        """A claim that is None is left out."""
        usual = {"iss": self.issuer, "aud": "rabbitmq", "sub": "ann", "exp": int(time.time()) + 900, "scope": scope}
        return {name: value for name, value in (usual | more).items() if value is not None}

    def token(self, scope: object = EVERYTHING, key: str = "first", **more: object) -> str:
        algorithm = self.keys.get(key, "ES256")
        return jwt.encode(self.claims(scope, **more), private_key(algorithm, key), algorithm, {"kid": key})
