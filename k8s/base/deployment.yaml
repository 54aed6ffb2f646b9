apiVersion: apps/v1
kind: Deployment
metadata:
  name: flowgate
  labels:
    app.kubernetes.io/name: flowgate
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: flowgate
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: flowgate
    spec:
      # A worker drains for at most 20 s.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: flowgate
      containers:
        - name: flowgate
          image: flowgate:0.1.0
          env:
            - name: FLOWGATE_CONFIG
              value: /etc/flowgate/flowgate.toml
            # Tokio would otherwise start a thread for each of the node's cores.
            - name: TOKIO_WORKER_THREADS
              value: "2"
          envFrom:
            # Yours to create: see docs/deployment.md.
            - secretRef:
                name: flowgate
          ports:
            - name: http
              containerPort: 8477
          # Liveness does not depend on the servers: a restart would not bring one back.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: settings
              mountPath: /etc/flowgate
              readOnly: true
      volumes:
        - name: settings
          configMap:
            name: flowgate
