apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: flowgate
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: flowgate }
  minReplicas: 2
  # One for each partition of the lane `bulk`. Further pods would stand by.
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 80 }
