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
      interval: 30s
