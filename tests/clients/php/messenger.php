<?php

// Symfony Messenger with DelayStamp and retries. It declares a short-lived queue with a TTL for each delay.

declare(strict_types=1);

use Symfony\Component\DependencyInjection\ServiceLocator;
use Symfony\Component\EventDispatcher\EventDispatcher;
use Symfony\Component\Messenger\Bridge\Amqp\Transport\AmqpTransport;
use Symfony\Component\Messenger\Bridge\Amqp\Transport\Connection;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Event\WorkerRunningEvent;
use Symfony\Component\Messenger\EventListener\SendFailedMessageForRetryListener;
use Symfony\Component\Messenger\Handler\HandlersLocator;
use Symfony\Component\Messenger\MessageBus;
use Symfony\Component\Messenger\Middleware\HandleMessageMiddleware;
use Symfony\Component\Messenger\Retry\MultiplierRetryStrategy;
use Symfony\Component\Messenger\Stamp\DelayStamp;
use Symfony\Component\Messenger\Worker;

require 'Symfony/Component/DependencyInjection/autoload.php';
require 'Symfony/Component/EventDispatcher/autoload.php';
require 'Symfony/Component/Messenger/Bridge/Amqp/autoload.php';

const PATIENCE_SECONDS = 30;
const RETRY_MS = 300;
const NAME = 'symfony.reminders';

$url = getenv('AMQP_URL') ?: throw new RuntimeException('AMQP_URL is not set');
$connection = Connection::fromDsn("$url/" . NAME, ['confirm_timeout' => PATIENCE_SECONDS]);
$transport = new AmqpTransport($connection);

// Each reminder has a delay, and fails so many times. The retries wait 300 ms, then 600 ms.
$reminders = ['late' => [2000, 0], 'soon' => [500, 0], 'soon too' => [500, 0], 'flaky' => [0, 2]];
$due = $handled = [];
foreach ($reminders as $name => [$delay]) {
    $due[$name] = microtime(true) + $delay / 1000;
    $transport->send(new Envelope((object) ['name' => $name], [new DelayStamp($delay)]));
}

$tries = array_fill_keys(array_keys($reminders), 0);
$handler = function (stdClass $reminder) use (&$due, &$tries, &$handled, $reminders): void {
    [$name, $now] = [$reminder->name, microtime(true)];
    if ($tries[$name]++ < $reminders[$name][1]) {
        $due[$name] = $now + RETRY_MS * $tries[$name] / 1000;
        throw new RuntimeException('not yet');
    }
    $handled[] = [$name, ($now - $due[$name]) * 1000];
};

$events = new EventDispatcher();
$events->addSubscriber(new SendFailedMessageForRetryListener(
    new ServiceLocator([NAME => fn () => $transport]),
    new ServiceLocator([NAME => fn () => new MultiplierRetryStrategy(3, RETRY_MS, 2)]),
));
$deadline = time() + PATIENCE_SECONDS;
$events->addListener(WorkerRunningEvent::class, function (WorkerRunningEvent $event) use (&$handled, $due, $deadline) {
    if (count($handled) === count($due) || time() > $deadline) {
        $event->getWorker()->stop();
    }
});
$bus = new MessageBus([new HandleMessageMiddleware(new HandlersLocator([stdClass::class => [$handler]]))]);
(new Worker([NAME => $transport], $bus, $events))->run(['sleep' => 10_000]);

if (array_diff(array_keys($reminders), array_column($handled, 0)) || $transport->getMessageCount() !== 0) {
    throw new RuntimeException('each reminder should be handled once, but these were: ' . json_encode($handled));
}
foreach ($handled as [$name, $lateMs]) {
    if ($lateMs < 0) {
        throw new RuntimeException("'$name' was early: $lateMs ms");
    }
    printf("Symfony Messenger: '%s' ran %d ms after its time\n", $name, $lateMs);
}
$connection->queue(NAME)->delete();
$connection->exchange()->delete();
