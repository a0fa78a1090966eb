// Both ways to act later with amqp091-go: a TTL with a dead-letter exchange, and an x-delayed-message exchange.
package main

import (
	"fmt"
	"log"
	"os"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	patience  = 15 * time.Second
	waiting   = "go.orders.waiting"
	reminders = "go.reminders"
	due       = "go.due"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(what string, want, got any) {
	if want != got {
		log.Fatalf("%s: expected %#v, got %#v", what, want, got)
	}
}

func receive[T any](from <-chan T) (value T) {
	select {
	case value = <-from:
	case <-time.After(patience):
		log.Fatalf("no %T came within %v", value, patience)
	}
	return value
}

func main() {
	connection := must(amqp.Dial(os.Getenv("AMQP_URL")))
	channel := must(connection.Channel())
	must(channel.QueueDeclare(due, true, false, false, false, nil))
	must(channel.QueueDeclare(waiting, true, false, false, false, amqp.Table{
		"x-message-ttl": int32(1000), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": due,
	}))
	arguments := amqp.Table{"x-delayed-type": "direct"}
	check(channel.ExchangeDeclare(reminders, "x-delayed-message", true, false, false, false, arguments))
	check(channel.QueueBind(due, "remind", reminders, false, nil))
	check(channel.Confirm(false))
	confirms := channel.NotifyPublish(make(chan amqp.Confirmation, 1))
	deliveries := must(channel.Consume(due, "", false, false, false, false, nil))

	roundTrip := func(exchange, key string, headers amqp.Table, wait time.Duration) amqp.Table {
		sentAt := time.Now()
		message := amqp.Publishing{DeliveryMode: amqp.Persistent, Headers: headers, Body: []byte(key)}
		check(channel.Publish(exchange, key, false, false, message))
		expect("confirm", true, receive(confirms).Ack)
		delivery := receive(deliveries)
		waited := time.Since(sentAt)
		expect("body", key, string(delivery.Body))
		expect(fmt.Sprintf("not early after %v", waited), true, waited >= wait)
		check(delivery.Ack(false))
		fmt.Printf("Go: %s after %d ms, due at %d ms\n", key, waited.Milliseconds(), wait.Milliseconds())
		return delivery.Headers
	}

	death := roundTrip("", waiting, nil, time.Second)["x-death"].([]any)[0].(amqp.Table)
	expect("x-death reason", "expired", death["reason"])
	expect("x-death count", int64(1), death["count"])
	headers := roundTrip(reminders, "remind", amqp.Table{"x-delay": int64(500)}, 500*time.Millisecond)
	expect("x-delay", int64(-500), headers["x-delay"])

	must(channel.QueueDelete(waiting, false, false, false))
	must(channel.QueueDelete(due, false, false, false))
	check(channel.ExchangeDelete(reminders, false, false))
	check(connection.Close())

	// An error here would start an application's reconnect logic.
	for round := 0; round < 40; round++ {
		connection := must(amqp.Dial(os.Getenv("AMQP_URL")))
		closed := connection.NotifyClose(make(chan *amqp.Error, 1))
		check(connection.Close())
		expect("the error of a clean close", (*amqp.Error)(nil), receive(closed))
	}
}
