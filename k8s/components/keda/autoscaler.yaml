apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: flowgate
spec:
  scaleTargetRef:
    name: flowgate
  # Never zero: with empty input queues a worker must still send its outboxes and its ticks.
  minReplicaCount: 2
  # One for each partition of the lane `bulk`. Further pods would stand by.
  maxReplicaCount: 8
  triggers:
    - type: rabbitmq
      metadata:
        # Only the HTTP API can add up several queues.
        protocol: http
        queueName: '^flowgate\.lane\.bulk\.[0-9]+$'
        useRegex: "true"
        operation: sum
        mode: QueueLength
        value: "20000"
      authenticationRef:
        name: flowgate
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: flowgate
spec:
  # KEDA dials one URL, so it has a Secret of its own: FLOWGATE_AMQP_URL may be a list.
  secretTargetRef:
    - { parameter: host, name: flowgate-keda, key: host }
