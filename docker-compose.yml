# A trial on one machine: FLOWGATE_TOKEN=choose-one docker compose up --scale worker=4
# The passwords are well known, so every port is on loopback only.
name: flowgate

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 20

services:
  worker:
    build: .
    image: flowgate:0.1.0
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 30s
    environment:
      FLOWGATE_AMQP_URL: amqp://guest:guest@rabbitmq
      FLOWGATE_MANAGEMENT_URL: http://rabbitmq:15672
      FLOWGATE_REDIS_URL: redis://redis
      FLOWGATE_DATABASE_URL: postgres://flowgate:flowgate@postgres/flowgate
      # Workers share this lane's partitions. docs/lanes.md says how to publish to it.
      FLOWGATE_LANES: >-
        { bulk = { kind = "flows", partitions = 8, partition_by = "header:x-flowgate-partition" } }
      # Without a token, only health and metrics are served.
      FLOWGATE_TOKEN: ${FLOWGATE_TOKEN:-}
    # A range, so that each replica gets a port. `docker compose ps` shows which.
    ports: ["127.0.0.1:8477-8492:8477"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -qO-, "http://127.0.0.1:8477/readyz"]
    depends_on:
      rabbitmq: { condition: service_healthy }
      redis: { condition: service_healthy }
      postgres: { condition: service_healthy }

  rabbitmq:
    image: rabbitmq:4.2-management
    # The node's name comes from the host's, and its data is stored under that name.
    hostname: rabbitmq
    restart: unless-stopped
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    configs:
      - { source: rabbitmq-plugins, target: /etc/rabbitmq/enabled_plugins }
    healthcheck:
      <<: *health
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]

  redis:
    image: redis:8
    restart: unless-stopped
    # Only a cache: nothing to keep, and any key may be evicted.
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, volatile-ttl]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, ping]

  postgres:
    image: postgres:18
    restart: unless-stopped
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: flowgate
      POSTGRES_PASSWORD: flowgate
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, flowgate]

configs:
  rabbitmq-plugins:
    content: "[rabbitmq_management,rabbitmq_prometheus,rabbitmq_consistent_hash_exchange]."

volumes:
  rabbitmq:
  postgres:
