"""A RabbitMQ node as a process."""

import os
import socket
import subprocess
from pathlib import Path

from harness.network import free_ports
from harness.process import ROOT, BrokerProcess
from harness.waiting import PATIENCE, wait_until

RABBITMQ = Path(os.environ.get("RABBITMQ_PREFIX", ROOT / ".rabbitmq"))


class RabbitMQ(BrokerProcess):
    """With the plugins that the tests use. Its TLS listener demands a client certificate."""

    def __init__(self, folder: Path, certificates: Path, name: str = "rabbit") -> None:
        super().__init__(folder)
        amqp_port, http_port, self.amqps_port, epmd_port, distribution_port = free_ports(5)
        self.listens_on(amqp_port, http_port)
        self.node = f"{name}@localhost"
        (folder / "plugins").write_text(
            "[rabbitmq_management,rabbitmq_federation,rabbitmq_consistent_hash_exchange,rabbitmq_jms_topic_exchange]."
        )
        (folder / "rabbitmq.conf").write_text(f"""
listeners.tcp.1 = 127.0.0.1:{amqp_port}
listeners.ssl.1 = 127.0.0.1:{self.amqps_port}
management.tcp.ip = 127.0.0.1
management.tcp.port = {http_port}
distribution.listener.interface = 127.0.0.1
ssl_options.cacertfile = {certificates}/ca.pem
ssl_options.certfile = {certificates}/localhost.pem
ssl_options.keyfile = {certificates}/localhost.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
""")
        self.env = {
            "PATH": f"{RABBITMQ}/lib/rabbitmq/sbin:{RABBITMQ}/bin:{os.environ['PATH']}",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": str(epmd_port),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "RABBITMQ_DIST_PORT": str(distribution_port),
            "RABBITMQ_NODENAME": self.node,
            "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/plugins",
            "RABBITMQ_MNESIA_BASE": f"{folder}/data",
            "RABBITMQ_LOG_BASE": f"{folder}/log",
        }

    def found_cluster(self) -> None:
        # Erlang would otherwise start one that outlives the tests.
        self.epmd = self.spawn(["epmd"], env=self.env)
        self.start()

    def join(self, founder: "RabbitMQ") -> None:
        """The cookie is in the founder's home."""
        self.env |= {name: founder.env[name] for name in ("HOME", "ERL_EPMD_PORT")}
        self.start()
        self.ctl("join_cluster", founder.node)
        self.await_ready()

    def ctl(self, *arguments: str) -> None:
        subprocess.run(["rabbitmqctl", *arguments], env=self.env, check=True, timeout=PATIENCE)

    def launch(self) -> None:
        self.process = self.spawn(["rabbitmq-server"], env=self.env, cwd=self.folder)

    def await_ready(self) -> None:
        def is_ready() -> bool:
            assert self.is_running(), self.log()[-3000:]
            try:
                socket.create_connection(("127.0.0.1", self.amqp_port)).close()
                return self.request("GET", "overview").ok
            except OSError:
                return False

        wait_until(is_ready, "RabbitMQ is ready")
