apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: flowgate
spec:
  scaleTargetRef:
    name: flowgate
  # Never zero: with empty input queues a worker must still send its outboxes and its ticks.
  minReplicaCount: 2
  maxReplicaCount: 6
  triggers:
    - type: rabbitmq
      metadata:
        protocol: amqp
        queueName: flowgate.flows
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
  # KEDA needs one URL with its password, and a host name that resolves from its own namespace.
  secretTargetRef:
    - { parameter: host, name: flowgate, key: FLOWGATE_AMQP_URL }
