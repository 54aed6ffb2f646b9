# One of each server, with well-known passwords: for a trial only.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rabbitmq.yaml
  - redis.yaml
  - postgres.yaml
secretGenerator:
  - name: flowgate
    literals:
      - FLOWGATE_AMQP_URL=amqp://guest:guest@rabbitmq
      - FLOWGATE_MANAGEMENT_URL=http://rabbitmq:15672
      - FLOWGATE_REDIS_URL=redis://redis
      - FLOWGATE_DATABASE_URL=postgres://flowgate:flowgate@postgres/flowgate
      - FLOWGATE_TOKEN=trial
configMapGenerator:
  - name: rabbitmq-plugins
    literals:
      - enabled_plugins=[rabbitmq_management,rabbitmq_prometheus,rabbitmq_consistent_hash_exchange].
