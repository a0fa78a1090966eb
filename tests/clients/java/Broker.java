import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import java.util.Objects;

/** The broker that AMQP_URL names. */
final class Broker {
    /** How long to wait for something that must happen. */
    static final long PATIENCE_MS = 15_000;

    private Broker() {}

    static Connection connect() throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setUri(Objects.requireNonNull(
                System.getenv("AMQP_URL"), "AMQP_URL is not set. Use the form amqp://USER:PASSWORD@HOST:PORT/%2F"));
        return factory.newConnection();
    }
}
