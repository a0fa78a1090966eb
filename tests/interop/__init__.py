"""Shovels and `duemq migrate` with a real RabbitMQ."""
