import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import java.util.List;
import java.util.Map;

/** An order waits in a queue with a TTL. When the time is up, it is dead-lettered to the code that cancels it. */
public final class TtlToDeadLetter {
    private static final int TTL_MS = 1000;
    private static final String WAITING = "java.orders.waiting";
    private static final String TIMEOUTS = "java.orders.timeouts";
    private static final String TO_CANCEL = "java.orders.to-cancel";

    public static void main(String[] args) throws Exception {
        try (Connection connection = Broker.connect()) {
            Channel channel = connection.createChannel();
            channel.exchangeDeclare(TIMEOUTS, "direct", true);
            channel.queueDeclare(TO_CANCEL, true, false, false, null);
            channel.queueBind(TO_CANCEL, TIMEOUTS, "unpaid");
            channel.queueDeclare(WAITING, true, false, false, Map.of(
                    "x-message-ttl", TTL_MS,
                    "x-dead-letter-exchange", TIMEOUTS,
                    "x-dead-letter-routing-key", "unpaid"));
            Inbox inbox = new Inbox(channel, TO_CANCEL);

            channel.confirmSelect();
            AMQP.BasicProperties properties =
                    new AMQP.BasicProperties.Builder().deliveryMode(2).messageId("order-42").build();
            long sentAt = System.nanoTime();
            channel.basicPublish("", WAITING, properties, "cancel order 42".getBytes(UTF_8));
            channel.waitForConfirmsOrDie(Broker.PATIENCE_MS);

            Inbox.Message message = inbox.take();
            Expect.equal("body", "cancel order 42", message.text());
            Expect.equal("message id", "order-42", message.properties().getMessageId());
            Expect.equal("routing key", "unpaid", message.envelope().getRoutingKey());
            expectOneExpiry((List<?>) message.properties().getHeaders().get("x-death"));
            long waited = Expect.notEarly(sentAt, message.arrivedAt(), TTL_MS);
            channel.basicAck(message.envelope().getDeliveryTag(), false);
            System.out.println("Java: dead letter after " + waited + " ms, with a TTL of " + TTL_MS + " ms");

            channel.queueDelete(WAITING);
            channel.queueDelete(TO_CANCEL);
            channel.exchangeDelete(TIMEOUTS);
        }
    }

    private static void expectOneExpiry(List<?> deaths) {
        Expect.equal("x-death entries", 1, deaths.size());
        Map<?, ?> death = (Map<?, ?>) deaths.get(0);
        Expect.equal("x-death reason", "expired", death.get("reason").toString());
        Expect.equal("x-death queue", WAITING, death.get("queue").toString());
        Expect.equal("x-death exchange", "", death.get("exchange").toString());
        Expect.equal("x-death routing keys", List.of(WAITING).toString(), death.get("routing-keys").toString());
        Expect.equal("x-death count, as a Long", 1L, death.get("count"));
    }
}
