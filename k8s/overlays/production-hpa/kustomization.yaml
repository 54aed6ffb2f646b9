# Workers on your own servers, in a cluster with the Prometheus Operator and prometheus-adapter.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components:
  - ../../components/hpa
  - ../../components/hpa-backlog
  - ../../components/monitoring
images:
  - name: flowgate
    newName: registry.example.com/flowgate
