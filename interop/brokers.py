"""A DueMQ and a RabbitMQ as real processes on loopback, which a test may kill and start again."""

import os
import pathlib
import socket
import subprocess
import time
from signal import SIGKILL
from urllib.parse import quote

import pika
import requests

ROOT = pathlib.Path(__file__).resolve().parent.parent
DUEMQ = os.environ.get("DUEMQ", str(ROOT / "target/debug/duemq"))
RABBITMQ = pathlib.Path(os.environ.get("RABBITMQ_PREFIX", ROOT / ".rabbitmq"))
DEADLINE = 90  # seconds to wait for something that must happen
PASSWORD = "s3cret/p@ss"


def until(probe):
    end = time.monotonic() + DEADLINE
    while not (result := probe()):
        assert time.monotonic() < end, f"waited in vain; the last result was {result!r}"
        time.sleep(0.05)
    return result


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


def make_certificates(folder):
    """ca.pem, and localhost.pem with localhost.key, which serves as a server's and as a client's."""
    new = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    for line in [
        f"{new} -subj /CN=test-ca -keyout ca.key -out ca.pem",
        f"{new} -subj /CN=localhost -keyout localhost.key -out localhost.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
    ]:
        subprocess.run(line.split(), cwd=folder, check=True, capture_output=True)


class Broker:
    def __init__(self, folder):
        self.folder, self.log = folder, folder / "out.log"
        self.amqp, self.http, self.amqps, self.https, *self.spare = free_ports(6)

    def spawn(self, command, env=None):
        with self.log.open("a") as log:
            return subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log, start_new_session=True)

    def await_ready(self):
        def is_ready():
            assert self.process.poll() is None, self.log.read_text()[-3000:]
            try:
                socket.create_connection(("127.0.0.1", self.amqp)).close()
                return self.request("GET", "overview").ok
            except OSError:
                return False

        until(is_ready)

    def signal(self, how):
        os.killpg(self.process.pid, how)

    def kill(self, how=SIGKILL):
        self.signal(how)
        self.process.wait(DEADLINE)

    def request(self, verb, *path, body=None, user="guest", query=None):
        url = f"http://127.0.0.1:{self.http}/api/" + "/".join(quote(part, safe="") for part in path)
        login = (user, "guest" if user == "guest" else PASSWORD)
        return requests.request(verb, url, params=query, json=body, auth=login, timeout=DEADLINE)

    def api(self, verb, *path, **options):
        answer = self.request(verb, *path, **options)
        assert answer.ok, answer.text
        return answer.json() if answer.content else None

    def add_user(self, name, vhost, tags="", pattern=".*"):
        self.api("PUT", "users", name, body={"password": PASSWORD, "tags": tags})
        self.api("PUT", "permissions", vhost, name, body=dict.fromkeys(["configure", "write", "read"], pattern))

    def add_vhost(self, name):
        """It also gets an administrator of the same name."""
        self.api("PUT", "vhosts", name)
        self.api("PUT", "permissions", name, "guest", body=dict.fromkeys(["configure", "write", "read"], ".*"))
        self.add_user(name, name, "administrator")

    def uri(self, vhost):
        return f"amqp://{vhost}:{quote(PASSWORD, safe='')}@127.0.0.1:{self.amqp}/{vhost}"

    def connect(self, vhost):
        return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", self.amqp, vhost, heartbeat=0))

    def set_policy(self, vhost, name, pattern, definition, priority=0, kind="policies"):
        self.api("PUT", kind, vhost, name, body={"pattern": pattern, "definition": definition, "priority": priority})

    def declare(self, vhost, queue, arguments=None, exchange=None, key="", **flags):
        with self.connect(vhost) as connection:
            channel = connection.channel()
            channel.queue_declare(queue, durable=True, arguments=arguments, **flags)
            if exchange:
                channel.queue_bind(queue, exchange, key)

    def publish(self, vhost, exchange, key, bodies, **properties):
        """They are on disk when this returns."""
        with self.connect(vhost) as connection:
            channel = connection.channel()
            channel.tx_select()
            for body in bodies:
                channel.basic_publish(exchange, key, body, pika.BasicProperties(delivery_mode=2, **properties))
            channel.tx_commit()

    def count(self, vhost, queue):
        with self.connect(vhost) as connection:
            return connection.channel().queue_declare(queue, passive=True).method.message_count

    def take(self, vhost, queue, distinct):
        """Consumes until so many different bodies have come. Gives each delivery's method, properties and body."""
        taken, bodies = [], set()
        with self.connect(vhost) as connection:
            for method, properties, body in connection.channel().consume(queue, True, inactivity_timeout=DEADLINE):
                assert method, f"only {len(bodies)} of {distinct} messages came"
                taken.append((method, properties, body))
                bodies.add(body)
                if len(bodies) == distinct:
                    return taken


class DueMQ(Broker):
    def __init__(self, folder, certificates):
        super().__init__(folder)
        listeners = {"amqp": self.amqp, "http": self.http, "amqps": self.amqps, "https": self.https}
        self.flags = [f"--{name}-listen=127.0.0.1:{port}" for name, port in listeners.items()]
        self.flags += [f"--tls-cert={certificates}/localhost.pem", f"--tls-key={certificates}/localhost.key"]

    def start(self):
        self.process = self.spawn([DUEMQ, "serve", "--data-dir=data", "--log-level=debug", *self.flags])
        self.await_ready()

    def ctl(self, *arguments):
        command = [DUEMQ, "ctl", "--data-dir=data", *arguments]
        return subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.PIPE, text=True).stdout


class RabbitMQ(Broker):
    """With the management and federation plugins. Its TLS listener demands a client certificate."""

    def __init__(self, folder, certificates, name="rabbit"):
        super().__init__(folder)
        self.node = f"{name}@localhost"
        (folder / "plugins").write_text("[rabbitmq_management,rabbitmq_federation].")
        (folder / "rabbitmq.conf").write_text(f"""
listeners.tcp.1 = 127.0.0.1:{self.amqp}
listeners.ssl.1 = 127.0.0.1:{self.amqps}
management.tcp.ip = 127.0.0.1
management.tcp.port = {self.http}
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
            "ERL_EPMD_PORT": str(self.spare[0]),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "RABBITMQ_DIST_PORT": str(self.spare[1]),
            "RABBITMQ_NODENAME": self.node,
            "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/plugins",
            "RABBITMQ_MNESIA_BASE": f"{folder}/data",
            "RABBITMQ_LOG_BASE": f"{folder}/log",
        }

    def found_cluster(self):
        # Erlang would otherwise start one that outlives the tests.
        self.epmd = self.spawn(["epmd"], self.env)
        self.start()

    def join(self, founder):
        """The cookie is in the founder's home."""
        self.env |= {name: founder.env[name] for name in ("HOME", "ERL_EPMD_PORT")}
        self.start()
        self.ctl("join_cluster", founder.node)
        self.await_ready()

    def ctl(self, *arguments):
        subprocess.run(["rabbitmqctl", *arguments], env=self.env, check=True, timeout=DEADLINE)

    def start(self):
        self.process = self.spawn(["rabbitmq-server"], self.env)
        self.await_ready()
