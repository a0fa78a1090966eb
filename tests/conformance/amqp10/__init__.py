"""What clients of AMQP 1.0 see."""
