<?php

/**
 * A Symfony Messenger app behind a plain lane. Nothing in it knows of flowgate.
 *
 *   php messenger.php send ID...    dispatches an order for each id, to the exchange in EXCHANGE
 *   php messenger.php work COUNT    handles that many from the quorum queue in QUEUE
 *
 * Messenger rejects a message that is marked as redelivered, and handles it only on a retry.
 * This worker has no retries, so it prints "handled" only for a true first delivery.
 */

declare(strict_types=1);

use Symfony\Component\EventDispatcher\EventDispatcher;
use Symfony\Component\Messenger\Bridge\Amqp\Transport\{AmqpStamp, AmqpTransport, Connection};
use Symfony\Component\Messenger\Event\WorkerMessageFailedEvent;
use Symfony\Component\Messenger\EventListener\StopWorkerOnMessageLimitListener;
use Symfony\Component\Messenger\Handler\HandlersLocator;
use Symfony\Component\Messenger\Middleware\{HandleMessageMiddleware, RejectRedeliveredMessageMiddleware};
use Symfony\Component\Messenger\{Envelope, MessageBus, Worker};

// With Composer, these are vendor/autoload.php.
require 'Symfony/Component/EventDispatcher/autoload.php';
require 'Symfony/Component/Messenger/autoload.php';
require 'Symfony/Component/Messenger/Bridge/Amqp/autoload.php';

$transport = new AmqpTransport(Connection::fromDsn((string) getenv('MESSENGER_TRANSPORT_DSN'), [
    'exchange' => ['name' => getenv('EXCHANGE')],
    'queues' => [(string) getenv('QUEUE') => []],
    'auto_setup' => false,
    'confirm_timeout' => 10,
]));

if ($argv[1] === 'send') {
    foreach (array_slice($argv, 2) as $id) {
        $stamp = new AmqpStamp('order.placed', AMQP_NOPARAM, ['message_id' => $id]);
        $transport->send(new Envelope((object) ['id' => $id], [$stamp]));
    }
    exit;
}

$handle = function (stdClass $order): void {
    echo "handled $order->id\n";
};
$bus = new MessageBus([
    new RejectRedeliveredMessageMiddleware(),
    new HandleMessageMiddleware(new HandlersLocator([stdClass::class => [$handle]])),
]);
$events = new EventDispatcher();
$events->addSubscriber(new StopWorkerOnMessageLimitListener((int) $argv[2]));
$events->addListener(WorkerMessageFailedEvent::class, function (WorkerMessageFailedEvent $event): void {
    echo 'failed: ', $event->getThrowable()->getMessage(), "\n";
});
(new Worker(['orders' => $transport], $bus, $events))->run(['sleep' => 20_000]);
