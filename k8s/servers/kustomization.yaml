# One of each server, with well-known passwords: for a trial only.
# Compose and scripts/servers use the broker's settings from here too.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rabbitmq.yaml
  - redis.yaml
  - postgres.yaml
configMapGenerator:
  - name: rabbitmq
    files: [rabbitmq.conf, advanced.config, definitions.json]
secretGenerator:
  - name: flowgate
    literals:
      - FLOWGATE_AMQP_URL=amqp://guest:guest@rabbitmq
      - FLOWGATE_MANAGEMENT_URL=http://rabbitmq:15672
      - FLOWGATE_REDIS_URL=redis://redis
      - FLOWGATE_DATABASE_URL=postgres://flowgate:flowgate@postgres/flowgate
      - FLOWGATE_TOKEN=trial
