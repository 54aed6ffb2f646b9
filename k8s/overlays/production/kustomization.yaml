# Workers on your own servers, in a cluster with KEDA and the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components:
  - ../../components/keda
  - ../../components/monitoring
images:
  - name: flowgate
    newName: registry.example.com/flowgate
