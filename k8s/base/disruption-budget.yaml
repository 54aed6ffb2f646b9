apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: flowgate
spec:
  maxUnavailable: 1
  # A server outage makes every worker unready, and must not also block node drains.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: flowgate
