"""DueMQ in RabbitMQ's place: its files, variables and tools."""
