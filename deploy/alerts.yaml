# Example Prometheus rules. docs/operations.md says what to do about each.
groups:
  - name: latchd
    rules:
      - alert: LatchdStoreDown
        expr: latchd_store_up == 0
        for: 30s
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} cannot reach its store, and grants nothing"}
      - alert: LatchdWaitingForNode
        # The wait lasts about half a minute, so one sample has to be enough.
        expr: max_over_time(latchd_waiting_for_nodes[5m]) == 1
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} had to wait for a missing node after a loss; its log names the node"}
      - alert: LatchdUnavailable
        expr: sum by (instance) (rate(latchd_requests_total{outcome="store_unavailable"}[1m])) > 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} keeps answering 503; Redis may be out of memory"}
      - alert: LatchdDegradedGrants
        expr: increase(latchd_degraded_grants_total[5m]) > 0
        labels: {severity: page}
        annotations: {summary: "Clients with fail_open went ahead with no lock"}
      - alert: LatchdRecovered
        expr: increase(latchd_recoveries_total[15m]) > 0
        labels: {severity: ticket}
        annotations: {summary: "The store restarted, failed over or lost data"}
      - alert: LatchdAtALimit
        expr: sum by (instance) (rate(latchd_requests_total{outcome="limit_reached"}[5m])) > 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} is refusing acquires"}
      - alert: LatchdLeasesExpire
        expr: sum(rate(latchd_expiries_total[15m])) / sum(rate(latchd_grants_total[15m])) > 0.05
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Over 5% of leases run out, so holders are dying or their ttl is too short"}
      - alert: LatchdWaitersStuck
        expr: sum(min_over_time(latchd_waiters[10m])) > 0 and sum(rate(latchd_grants_total[10m])) == 0
        labels: {severity: ticket}
        annotations: {summary: "Requests are waiting, and nothing has been granted for ten minutes"}
      - alert: LatchdLongHold
        expr: max(latchd_longest_hold_seconds) > 3600
        labels: {severity: ticket}
        annotations: {summary: "A lock has been held for over an hour, perhaps by a job that hangs"}
      - alert: LatchdSlowCommits
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(latchd_commit_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "The disk or Redis of {{ $labels.instance }} is slow"}
