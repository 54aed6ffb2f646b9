apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
# The name gets a hash of the contents, so a change of settings restarts the pods.
configMapGenerator:
  - name: flowgate
    files: [flowgate.toml]
