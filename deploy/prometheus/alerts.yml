groups:
  - name: planray
    # Every server reports the gauges that come from the journal. `max without` makes one alert of them.
    rules:
      # A tool's `reconcile` settles most unknowns within seconds.
      - alert: PlanrayUnknownOutcome
        expr: max without (instance, pod) (planray_unknown_outcomes) > 0
        for: 2m
        labels: {severity: critical, phase: execution}
        annotations:
          summary: "Writes that may or may not have taken effect: {{ $value }}. Check each, then use `planray resolve`."

      - alert: PlanrayQuarantinedRun
        expr: max without (instance, pod) (planray_runs{status="quarantined"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "Quarantined runs: {{ $value }}. `planray status` gives each one's reason."

      - alert: PlanrayStaleApproval
        expr: max without (instance, pod) (planray_oldest_wait_age_seconds{kind=~"approval|plan_review"}) > 3600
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

      - alert: PlanrayLeaseLost
        expr: max without (instance, pod) (planray_servers{status="lost"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "Servers whose lease has run out in the last hour: {{ $value }}. See `planray servers`."

      # Replacing servers one at a time moves runs too, but not for this long.
      - alert: PlanrayTakeoverLoop
        expr: sum without (instance, pod) (increase(planray_takeovers_total[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Runs have been changing servers for half an hour.

      - alert: PlanrayStrandedRun
        expr: max without (instance, pod) (planray_stranded_runs) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Runs that no server can take: {{ $value }}. `planray servers` gives the reasons."

      - alert: PlanraySlowCommits
        expr: histogram_quantile(0.95, rate(planray_journal_commit_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One commit in twenty takes more than 100 ms. Look at the database or the disk.

      - alert: PlanrayLateTimer
        expr: max without (instance, pod) (planray_timer_lateness_seconds) > 60
        labels: {severity: warning}
        annotations:
          summary: A timer is more than a minute overdue.

      - alert: PlanrayBudgetNearlySpent
        expr: max without (instance, pod) (planray_tenant_spent_dollars / (planray_tenant_budget_dollars > 0)) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The tenant {{ $labels.tenant }} has spent more than 90% of its budget."

      - alert: PlanrayRunsWaitForBudget
        expr: max without (instance, pod) (planray_tenant_waiting_runs) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Runs of {{ $labels.tenant }} that wait for its budget: {{ $value }}."

      # Without this, a server that is down silences every rule above.
      - alert: PlanrayDown
        expr: up{job="planray"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The server does not answer.
