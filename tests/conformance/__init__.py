"""What AMQP and HTTP clients can expect, with RabbitMQ as the reference."""
