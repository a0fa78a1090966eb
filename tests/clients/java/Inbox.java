import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Envelope;
import java.io.IOException;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** A consumer that notes when each message arrives and hands it to the main thread. */
final class Inbox {
    /** One delivery. {@code arrivedAt} is a reading of {@link System#nanoTime}. */
    record Message(Envelope envelope, AMQP.BasicProperties properties, String text, long arrivedAt) {}

    private final BlockingQueue<Message> messages = new LinkedBlockingQueue<>();

    Inbox(Channel channel, String queue) throws IOException {
        channel.basicConsume(queue, false, (tag, delivery) -> {
            String text = new String(delivery.getBody(), UTF_8);
            messages.add(new Message(delivery.getEnvelope(), delivery.getProperties(), text, System.nanoTime()));
        }, tag -> {});
    }

    Message take() throws InterruptedException, TimeoutException {
        Message message = messages.poll(Broker.PATIENCE_MS, TimeUnit.MILLISECONDS);
        if (message == null) {
            throw new TimeoutException("no message within " + Broker.PATIENCE_MS + " ms");
        }
        return message;
    }
}
