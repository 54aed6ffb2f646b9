# Workers and all three servers, for a cluster that has nothing else installed.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components:
  - ../../servers
  - ../../components/hpa
