import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** An x-delayed-message exchange holds each reminder for its own x-delay, so they arrive in due order. */
public final class DelayedExchange {
    private static final String EXCHANGE = "java.reminders";
    private static final String DUE = "java.reminders.due";

    public static void main(String[] args) throws Exception {
        try (Connection connection = Broker.connect()) {
            Channel channel = connection.createChannel();
            channel.exchangeDeclare(EXCHANGE, "x-delayed-message", true, false, Map.of("x-delayed-type", "direct"));
            channel.queueDeclare(DUE, true, false, false, null);
            channel.queueBind(DUE, EXCHANGE, "remind");
            Inbox inbox = new Inbox(channel, DUE);

            channel.confirmSelect();
            Map<Integer, Long> sentAt = new HashMap<>();
            for (int delay : List.of(2000, 500)) {
                AMQP.BasicProperties properties =
                        new AMQP.BasicProperties.Builder().deliveryMode(2).headers(Map.of("x-delay", delay)).build();
                sentAt.put(delay, System.nanoTime());
                channel.basicPublish(EXCHANGE, "remind", properties, ("wait " + delay).getBytes(UTF_8));
            }
            channel.waitForConfirmsOrDie(Broker.PATIENCE_MS);

            for (int delay : List.of(500, 2000)) {
                Inbox.Message message = inbox.take();
                Expect.equal("body", "wait " + delay, message.text());
                Expect.equal("exchange", EXCHANGE, message.envelope().getExchange());
                // The header comes back negated, so that a republished message is not held again.
                Number header = (Number) message.properties().getHeaders().get("x-delay");
                Expect.equal("x-delay", -delay, header.intValue());
                long waited = Expect.notEarly(sentAt.get(delay), message.arrivedAt(), delay);
                channel.basicAck(message.envelope().getDeliveryTag(), false);
                System.out.println("Java: reminder after " + waited + " ms, with a delay of " + delay + " ms");
            }

            channel.queueDelete(DUE);
            channel.exchangeDelete(EXCHANGE);
        }
    }
}
