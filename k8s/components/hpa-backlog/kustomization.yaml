# Add it after components/hpa. It needs components/monitoring, and prometheus-adapter with this external rule:
#
#   - seriesQuery: flowgate_queue_depth{queue=~"lane\\.bulk\\..+"}
#     resources: { overrides: { namespace: { resource: namespace } } }
#     name: { as: flowgate_bulk_backlog }
#     metricsQuery: sum(max by (queue) (flowgate_queue_depth{queue=~"lane\\.bulk\\..+",<<.LabelMatchers>>}))
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: { kind: HorizontalPodAutoscaler, name: flowgate }
    patch: |
      - op: add
        path: /spec/metrics/-
        value:
          type: External
          external:
            metric: { name: flowgate_bulk_backlog }
            target: { type: AverageValue, averageValue: "20000" }
