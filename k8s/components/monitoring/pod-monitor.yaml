apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: flowgate
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: flowgate
  podMetricsEndpoints:
    - port: http
      # Delivery counts as blocked after 5 s, so this reports it within 10.
      interval: 5s
