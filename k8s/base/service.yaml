apiVersion: v1
kind: Service
metadata:
  name: flowgate
  labels:
    app.kubernetes.io/name: flowgate
spec:
  # The dashboard is wanted most when the workers are not ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: flowgate
  ports:
    - name: http
      port: 8477
      targetPort: http
