"""Runs the Python, Node and Java snippets of the manual against the broker that AMQP_URL and HTTP_URL name.

    .venv/bin/python tests/clients/doc_snippets.py [PAGE...]

In a page, a comment `<!-- check {...} -->` holds the fields of a `Check`, and applies to the snippets from there to the
next heading. Every queue and exchange that a snippet names `demo.*` is deleted before and after it runs.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pika
from pika.adapters.blocking_connection import BlockingChannel

CLIENTS = Path(__file__).resolve().parent
JARS = ":".join(f"/usr/share/java/{name}.jar" for name in ("amqp-client", "slf4j-api", "slf4j-nop"))
PATIENCE_SECONDS = 10
QUIET_SECONDS = 0.3

# Each program opens a channel, prints the time, and runs the snippet.
PYTHON = """
import os, time, pika
connection = pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"]))
channel = connection.channel()
def api(method, path, **body):
    import requests
    login = pika.URLParameters(os.environ["AMQP_URL"]).credentials
    url = f"{os.environ['HTTP_URL']}/api/{path}"
    answer = requests.request(method, url, json=body or None, auth=(login.username, login.password))
    answer.raise_for_status()
    return answer.json() if answer.content else None
print(int(time.time() * 1000))
SNIPPET
channel.basic_qos()  # a round trip, which raises if the broker refused anything
connection.close()
"""
NODE = """
(async () => {
  const connection = await require("amqplib").connect(process.env.AMQP_URL);
  const channel = await connection.createConfirmChannel();
  console.log(String(Date.now()));
  SNIPPET
  await channel.waitForConfirms();
  await channel.close();
  await connection.close();
})();
"""
JAVA = """
import com.rabbitmq.client.*;
import java.util.*;
import java.util.concurrent.atomic.*;
import java.util.function.*;

class Snippet {
    public static void main(String[] arguments) throws Exception {
        var factory = new ConnectionFactory();
        factory.setUri(System.getenv("AMQP_URL"));
        try (var connection = factory.newConnection()) {
            var channel = connection.createChannel();
            System.out.println(System.currentTimeMillis());
            SNIPPET
            channel.basicQos(0); // a round trip, which throws if the broker refused anything
        }
    }
}
"""
LANGUAGES = {
    "python": (PYTHON, "snippet.py", [sys.executable]),
    "js": (NODE, "snippet.cjs", ["node"]),
    "java": (JAVA, "Snippet.java", ["java", "-cp", JARS]),
}
PIECES = re.compile(
    r"^<!-- check (?P<check>.*?) -->|^```(?P<language>\w*)\n(?P<code>.*?)^```|^#+ ", re.MULTILINE | re.DOTALL
)


@dataclass
class Check:
    """What a snippet prints, and what `queue` delivers from `pause_ms` after the snippet has ended."""

    prints: str = ""
    queue: str | None = None
    pause_ms: int = 0
    bodies: list[str] = field(default_factory=list)
    not_before_ms: int = 0
    repeats: bool = False


@dataclass
class Snippet:
    place: str
    language: str
    code: str
    check: Check


class Mismatch(Exception):
    """A snippet did not do what its page says."""


def snippets_in(page: Path) -> Iterator[Snippet]:
    text, check = page.read_text(encoding="utf-8"), None
    for piece in PIECES.finditer(text):
        if piece["check"]:
            check = Check(**json.loads(piece["check"]))
        elif piece["code"] is None:
            check = None
        elif check and piece["language"] in LANGUAGES:
            line = text.count("\n", 0, piece.start()) + 1
            yield Snippet(f"{page.name}:{line}", piece["language"], piece["code"], check)


def run(snippet: Snippet) -> int:
    """Returns when the snippet began, in epoch milliseconds."""
    program, name, command = LANGUAGES[snippet.language]
    environment = {**os.environ, "NODE_PATH": str(CLIENTS / "node" / "node_modules")}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, name)
        source.write_text(program.replace("SNIPPET", snippet.code), encoding="utf-8")
        result = subprocess.run([*command, source], env=environment, capture_output=True, text=True, timeout=60)
    if result.returncode != 0:
        raise Mismatch(result.stderr)
    began, _, printed = result.stdout.partition("\n")
    if printed.strip() != snippet.check.prints:
        raise Mismatch(f"printed {printed!r}, not {snippet.check.prints!r}")
    return int(began)


def verify(channel: BlockingChannel, check: Check, began_ms: int) -> None:
    time.sleep(check.pause_ms / 1000)
    bodies: list[str] = []
    end = time.monotonic() + PATIENCE_SECONDS
    for delivery, _, body in channel.consume(check.queue, auto_ack=True, inactivity_timeout=0.05):
        if delivery:
            if (waited_ms := time.time() * 1000 - began_ms) < check.not_before_ms:
                raise Mismatch(f"{body!r} came after {waited_ms:.0f} ms, not {check.not_before_ms}")
            bodies.append(body.decode())
            if len(bodies) == len(check.bodies):
                end = time.monotonic() + (0 if check.repeats else QUIET_SECONDS)
        if time.monotonic() >= end:
            break
    if bodies != check.bodies:
        raise Mismatch(f"{check.queue} delivered {bodies}, not {check.bodies}")


def clear(channel: BlockingChannel, snippet: Snippet) -> None:
    names = set(re.findall(r'"(demo\.[\w.]+)"', snippet.code))
    for delete in (channel.exchange_delete, channel.queue_delete):
        for name in names:
            delete(name)


def passes(snippet: Snippet, url: str) -> bool:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        clear(connection.channel(), snippet)
        try:
            began_ms = run(snippet)
            if snippet.check.queue:
                verify(connection.channel(), snippet.check, began_ms)
        except Mismatch as mismatch:
            print(f"FAILED {snippet.place} ({snippet.language}): {mismatch}", flush=True)
            return False
        finally:
            clear(connection.channel(), snippet)
    print(f"ok     {snippet.place} ({snippet.language})", flush=True)
    return True


def main() -> None:
    # The snippets use the blocking API because every pika 1.x has it.
    warnings.filterwarnings("ignore", "BlockingConnection is deprecated")
    url = os.environ.get("AMQP_URL") or sys.exit("Set AMQP_URL to a broker whose demo.* queues may be deleted.")
    pages = [Path(name) for name in sys.argv[1:]] or sorted((CLIENTS.parents[1] / "docs").glob("*.md"))
    results = [passes(snippet, url) for page in pages for snippet in snippets_in(page)]
    if not results:
        sys.exit("These pages have no snippet under a check comment.")
    if not all(results):
        sys.exit(f"{results.count(False)} of {len(results)} snippets failed.")


if __name__ == "__main__":
    main()
