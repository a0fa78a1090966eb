"""Declares 10,000 queues in the vhost `/` of the broker at HTTP_URL, and times the console's pages there.

Each queue has a binding, a TTL and a dead-letter exchange. Add schedules first, with `duemq perf hold --keep`.
"""

import statistics
import time

import requests

from browser.stage import api, site

QUEUES = [f"tenant.{number:05}" for number in range(10_000)]
ROUNDS = 5
PAGES = [
    "/",
    "/timeline",
    "/timeline?window=month",
    "/timeline/find?id=unknown",
    "/schedule?exchange=tenants&id=order-42",
    "/queues",
    "/queues?sort=messages_ready&reverse=1",
    "/queues?sort=message_stats.publish_details.rate&reverse=1",
    "/queues?filter=0999",
    "/queue?name=tenant.05000",
    "/queue/delete?name=tenant.05000",
    "/messages?name=tenant.05000",
    "/dead-letters",
    "/topology",
    "/topology?around=tenant.05000",
    "/exchanges",
    "/exchange?name=tenants",
    "/connections",
    "/channels",
    "/links",
    "/consumers",
    "/policies",
    "/users",
    "/vhosts",
    "/definitions",
]


def declare() -> None:
    arguments = {"x-message-ttl": 3_600_000, "x-dead-letter-exchange": "tenants.dead"}
    routes = [("tenants", name, name) for name in QUEUES] + [("tenants.dead", "tenant.#", "dead")]
    api(
        "POST",
        "definitions",
        "/",
        exchanges=[{"name": "tenants", "type": "direct"}, {"name": "tenants.dead", "type": "topic"}],
        queues=[{"name": "dead"}, *({"name": name, "arguments": arguments} for name in QUEUES)],
        bindings=[
            {"source": source, "routing_key": key, "destination": queue, "destination_type": "queue"}
            for source, key, queue in routes
        ],
    )
    api("PUT", "policies", "/", "cap", pattern="^tenant", definition={"max-length": 1_000_000})
    api("PUT", "schedules", "/", "tenants", "order-42", routing_key=QUEUES[0], payload="", delay=86_400_000)


def milliseconds(session: requests.Session, page: str) -> float:
    start = time.perf_counter()
    answer = session.get(site() + page, allow_redirects=False)
    assert answer.status_code == 200, f"{page} gave {answer.status_code}"
    return (time.perf_counter() - start) * 1000


def main() -> None:
    if api("GET", "overview")["object_totals"]["queues"] < len(QUEUES):
        declare()
    print(f"{api('GET', 'overview')['messages_delayed']:,} schedules; the median of {ROUNDS} requests:")
    with requests.Session() as session:
        session.post(f"{site()}/sign-in", {"user": "guest", "password": "guest"})
        for page in PAGES:
            print(
                f"{statistics.median(milliseconds(session, page) for _ in range(ROUNDS)):7.0f} ms  {page}", flush=True
            )


if __name__ == "__main__":
    main()
