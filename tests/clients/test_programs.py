"""Each client program checks what it receives, and fails by its exit status. `build` compiles them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.process import ROOT

JARS = [f"/usr/share/java/{name}.jar" for name in ("amqp-client", "slf4j-api", "slf4j-simple")]
JAVA = ["java", "-cp", os.pathsep.join([str(ROOT / "target/java-clients"), *JARS])]
PROGRAMS = {
    "java-ttl": [*JAVA, "TtlToDeadLetter"],
    "java-delayed": [*JAVA, "DelayedExchange"],
    "node-ttl": ["node", "node/ttl-to-dead-letter.js"],
    "node-delayed": ["node", "node/delayed-exchange.js"],
    "rhea": ["node", "node/order-timeout-amqp10.js"],
    "python-amqp10": [sys.executable, "python/order_timeout_amqp10.py"],
    "go": [ROOT / "target/go-client"],
    "symfony": ["php", "php/messenger.php"],
    "dramatiq": [sys.executable, "python/dramatiq_actors.py"],
    "celery-classic": ["env", "QUEUE_TYPE=classic", sys.executable, "python/celery_tasks.py"],
    "celery-quorum": ["env", "QUEUE_TYPE=quorum", sys.executable, "python/celery_tasks.py"],
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_gets_what_it_expects(shared_broker, program):
    subprocess.run(PROGRAMS[program], cwd=Path(__file__).parent, check=True, timeout=120)


@pytest.mark.timeout(600)
def test_the_snippets_of_the_manual_do_what_it_says(shared_broker):
    subprocess.run([sys.executable, Path(__file__).with_name("doc_snippets.py")], check=True)
