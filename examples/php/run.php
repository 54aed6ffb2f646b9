<?php

/** Sends a run with a repeat in it, and prints what comes out until the run completes. */

declare(strict_types=1);

use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Message\AMQPMessage;

// With Composer, this is vendor/autoload.php.
require 'PhpAmqpLib/autoload.php';

$namespace = getenv('FLOWGATE_NAMESPACE') ?: 'flowgate';
$url = array_map('rawurldecode', array_map('strval', parse_url((string) getenv('FLOWGATE_AMQP_URL')) ?: []));
$connection = new AMQPStreamConnection(
    $url['host'],
    (int) ($url['port'] ?? 5672),
    $url['user'] ?? 'guest',
    $url['pass'] ?? 'guest',
    substr($url['path'] ?? '', 1) ?: '/',
);
$channel = $connection->channel();
$channel->confirm_select();
$channel->set_nack_handler(fn (): never => throw new RuntimeException('The broker refused a message.'));

// A real consumer's queue is durable, and bound before anything is published.
[$queue] = $channel->queue_declare('', exclusive: true);
$channel->queue_bind($queue, "$namespace.out", 'flow.#');

$run = ['flow_id' => 'php-example', 'run_id' => bin2hex(random_bytes(8))];

/** @param array<string, mixed> $fields */
$publish = function (string $routingKey, array $fields) use ($channel, $namespace, $run): void {
    $persistent = ['content_type' => 'application/json', 'delivery_mode' => 2];
    $message = new AMQPMessage(json_encode($run + $fields, JSON_THROW_ON_ERROR), $persistent);
    $channel->basic_publish($message, "$namespace.in", $routingKey);
    $channel->wait_for_pending_acks();
};

foreach ([1, 1, 2] as $seq) {
    $publish('flow.record', ['seq' => $seq, 'price' => 5 * $seq]);
}
$publish('flow.expect', ['expected' => ['records' => 2]]);

$channel->basic_consume($queue, no_ack: true, callback: function (AMQPMessage $message) use ($channel): void {
    echo $message->getRoutingKey(), ' ', $message->getBody(), "\n";
    if ($message->getRoutingKey() === 'flow.completed') {
        $channel->stopConsume();
    }
});
$channel->consume();
$publish('flow.finished', []);
$connection->close();
