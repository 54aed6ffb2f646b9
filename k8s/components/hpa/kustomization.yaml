apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [autoscaler.yaml]
patches:
  - target: { kind: Deployment, name: flowgate }
    patch: '[{"op": "remove", "path": "/spec/replicas"}]'
