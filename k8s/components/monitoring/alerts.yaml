# Without the Operator, what is under `spec` is a plain Prometheus rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: flowgate
spec:
  groups:
    - name: flowgate
      interval: 5s
      rules:
        - alert: FlowgateNotConsuming
          expr: max by (job) (flowgate_ready) == 0 or absent(flowgate_ready)
          for: 2m
          labels: { severity: critical }
          annotations:
            summary: No worker is consuming. /readyz says why.
        - alert: FlowgateDeliveryBlocked
          expr: >-
            max by (job, lane) (flowgate_outbox_oldest_seconds) > 5
            or max by (job, lane) (flowgate_delivery_blocked) == 1
          labels: { severity: critical }
          annotations:
            summary: Delivery is blocked in lane {{ $labels.lane }}. `flowgate outbox` says why.
        - alert: FlowgateLaneProblem
          expr: max by (job, lane) (flowgate_lane_problem) == 1
          for: 1m
          labels: { severity: critical }
          annotations:
            summary: Lane {{ $labels.lane }} is not as its settings say. `flowgate lanes` says why.
        - alert: FlowgateQueueDeleted
          expr: sum by (job) (increase(flowgate_queues_lost_total[1h])) > 0
          labels: { severity: critical }
          annotations:
            summary: One of flowgate's queues was deleted. `flowgate doctor` says which, and when.
        - alert: FlowgateServerDown
          expr: min by (job, server) (flowgate_server_up) == 0
          for: 5m
          labels: { severity: warning }
          annotations:
            summary: A worker cannot reach {{ $labels.server }}.
        - alert: FlowgateBacklogGrowing
          expr: >-
            max by (job, queue) (flowgate_queue_depth) > 10000
            and max by (job, queue) (deriv(flowgate_queue_depth[10m])) > 0
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: The {{ $labels.queue }} queue keeps growing.
        - alert: FlowgateDeadLetters
          expr: max by (job) (flowgate_stored_dead_letters) > 0
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: Dead letters are waiting. `flowgate dlq list` groups them by cause.
        - alert: FlowgateRunStalled
          expr: max by (job) (flowgate_stalled_runs) > 0
          labels: { severity: warning }
          annotations:
            summary: A run has stalled. `flowgate runs list --state stalled` says what it lacks.
        - alert: FlowgateCleanupErrors
          expr: sum by (job) (increase(flowgate_cleanup_errors_total[1h])) > 0
          labels: { severity: warning }
          annotations:
            summary: A cleanup could not delete its Redis keys. `flowgate stats` has the error.
