groups:
  - name: planray
    rules:
      # A tool's `reconcile` settles most unknowns within seconds.
      - alert: PlanrayUnknownOutcome
        expr: planray_unknown_outcomes > 0
        for: 2m
        labels: {severity: critical, phase: execution}
        annotations:
          summary: "Writes that may or may not have taken effect: {{ $value }}. Check each, then use `planray resolve`."

      - alert: PlanrayQuarantinedRun
        expr: planray_runs{status="quarantined"} > 0
        labels: {severity: critical}
        annotations:
          summary: "Quarantined runs: {{ $value }}. `planray status` gives each one's reason."

      - alert: PlanrayStaleApproval
        expr: planray_oldest_wait_age_seconds{kind=~"approval|plan_review"} > 3600
        labels: {severity: warning}
        annotations:
          summary: "The oldest {{ $labels.kind }} has waited for more than an hour."

      # Reviews on a schedule are left out, since they say that nothing is wrong.
      - alert: PlanrayReplanStorm
        expr: |
          sum without (trigger) (increase(planray_replans_total{trigger!~"every_step|periodic|horizon|amended"}[10m]))
            > (increase(planray_runs_created_total[10m]) > 10 or 0 * planray_runs_created_total + 10)
        for: 5m
        labels: {severity: warning, phase: planning}
        annotations:
          summary: Replans after failures outnumber new runs. See which trigger leads.

      - alert: PlanrayQueueGrowing
        expr: planray_attempts_queued > 100 and deriv(planray_attempts_queued[5m]) > 0
        for: 15m
        labels: {severity: warning, phase: execution}
        annotations:
          summary: "The queue of {{ $labels.specialist }} has grown for 15 minutes. Add executors, or raise a limit."

      - alert: PlanrayRestartLoop
        expr: increase(planray_actor_restarts_total[10m]) > 5
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.role }} has been replaced more than 5 times in 10 minutes."

      # Without this, a server that is down silences every rule above.
      - alert: PlanrayDown
        expr: up{job="planray"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The server does not answer.
