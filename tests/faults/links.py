"""AMQP 1.0 through Proton's blocking client."""

import contextlib

from proton import ConnectionException, Delivery, Timeout, symbol
from proton.utils import BlockingConnection

from harness.waiting import PATIENCE


@contextlib.contextmanager
def connected(broker):
    url = f"amqp://guest:guest@127.0.0.1:{broker.amqp_port}"
    connection = BlockingConnection(url, timeout=PATIENCE, allowed_mechs="PLAIN")
    try:
        yield connection
    finally:
        with contextlib.suppress(ConnectionException, Timeout):
            connection.close()


def modify(connection, receiver, annotations):
    """Gives the next message back, and waits until the broker says that this is on disk."""
    receiver.receive()
    delivery = receiver.fetcher.unsettled.popleft()
    delivery.local.annotations = {symbol(name): value for name, value in annotations.items()}
    delivery.update(Delivery.MODIFIED)
    connection.wait(lambda: delivery.settled)
