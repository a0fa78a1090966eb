"""The ten operations of the /management link pair."""

import rabbitmq_amqp_python_client as rabbit

from conformance.amqp10.encoding import exchange_at, queue_at
from conformance.amqp10.links import refused
from conformance.checks import HOUR, QUORUM, has


def test_put_queue_creates_then_confirms_then_conflicts(mq, amqp):
    q, args = mq.queue_name(), {**QUORUM, "x-message-ttl": HOUR}
    status, made = amqp.manage("PUT", queue_at(q), {"arguments": args})
    assert status == 201
    has(made, name=q, vhost="/", type="quorum", durable=True, exclusive=False, auto_delete=False, arguments=args)
    assert amqp.manage("PUT", queue_at(q), {"arguments": args})[0] == 200
    assert amqp.manage("PUT", queue_at(q), {"arguments": {**args, "x-message-ttl": 1}})[0] == 409
    mq.queue(args, name=q)


def test_get_queue_describes_it_or_answers_404(mq, amqp):
    q = mq.queue()
    mq.send(q, "a", "b")
    amqp.consume(q, credit=0)
    status, found = amqp.manage("GET", queue_at(q))
    assert status == 200
    has(found, name=q, type="classic", message_count=2, consumer_count=1)
    assert found["leader"] in list(found["replicas"])
    assert amqp.manage("GET", queue_at(mq.name()))[0] == 404


def test_purge_and_delete_report_how_many_messages_went(mq, amqp):
    q = mq.queue()
    mq.send(q, "a", "b")
    assert amqp.manage("DELETE", queue_at(q) + "/messages") == (200, {"message_count": 2})
    mq.send(q, "c")
    assert amqp.manage("DELETE", queue_at(q)) == (200, {"message_count": 1})
    assert not mq.has_queue(q)
    assert amqp.manage("DELETE", queue_at(q)) == (200, {"message_count": 0})


def test_put_and_delete_exchange_can_be_repeated(mq, amqp):
    ex, kinds = mq.exchange_name(), ("topic", "topic", "fanout")
    assert [amqp.manage("PUT", exchange_at(ex), {"type": kind})[0] for kind in kinds] == [204, 204, 409]
    mq.exchange("topic", name=ex, durable=True)
    assert [amqp.manage("DELETE", exchange_at(ex)) for _ in range(2)] == [(204, None)] * 2
    assert not mq.has_exchange(ex)


def test_binding_is_posted_listed_and_deleted_at_its_location(mq, amqp):
    ex, q = mq.exchange("headers"), mq.queue()
    binding = {"source": ex, "destination_queue": q, "binding_key": "k", "arguments": {"colour": "red"}}
    query, sender = f"/bindings?src={ex}&dstq={q}&key=k", amqp.sender(exchange_at(ex))
    assert amqp.manage("POST", "/bindings", binding) == (204, None)
    assert [sender.send(properties={"colour": c}) for c in ("red", "blue")] == ["accepted", "released"]
    status, (found,) = amqp.manage("GET", query)
    assert status == 200
    has(found, **binding)
    assert amqp.manage("DELETE", found["location"]) == (204, None)
    assert amqp.manage("GET", query) == (200, [])
    assert sender.send(properties={"colour": "red"}) == "released"


def test_put_token_is_answered_for_a_user_with_a_password(api, amqp):
    login = api.new_user()
    api.grant("/", login[0])
    assert amqp.connect(login=login).manage("PUT", "/auth/tokens", login[1].encode()) == (204, None)


def test_declaring_without_configure_permission_ends_the_session(mq, api, amqp):
    q, login = mq.queue_name(), api.new_user()
    api.grant("/", login[0], configure="^$")
    with refused("session", "amqp:unauthorized-access"):
        amqp.connect(login=login).manage("PUT", queue_at(q), {})
    assert not mq.has_queue(q)


def test_official_client_declares_binds_publishes_and_removes(mq, official):
    ex, q, management = mq.exchange_name(), mq.queue_name(), official.management()
    management.declare_exchange(rabbit.ExchangeSpecification(ex))
    management.declare_queue(rabbit.ClassicQueueSpecification(q))
    binding = management.bind(rabbit.ExchangeToQueueBindingSpecification(ex, q, "a key"))
    official.publisher(exchange_at(ex, "a key")).publish(rabbit.Message(body=b"m"))
    assert management.queue_info(q).message_count == 1
    assert management.purge_queue(q) == 1
    management.unbind(binding)
    mq.publish(ex, "a key")
    mq.holds(q)
    management.delete_queue(q)
    management.delete_exchange(ex)
    assert not mq.has_queue(q) and not mq.has_exchange(ex)
