# For `promtool test rules`. Each alert has a case that fires and a near one that must not.
rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - name: an unknown outcome fires unless it is soon reconciled
    interval: 1m
    input_series:
      - {series: planray_unknown_outcomes, values: 0 1 1 0 2 2 2 2}
    alert_rule_test:
      - {eval_time: 2m, alertname: PlanrayUnknownOutcome}
      - eval_time: 7m
        alertname: PlanrayUnknownOutcome
        exp_alerts:
          - exp_labels: {severity: critical, phase: execution}
            exp_annotations:
              summary: "Writes that may or may not have taken effect: 2. Check each, then use `planray resolve`."

  - name: a quarantined run fires at once, and an interrupted one does not
    interval: 1m
    input_series:
      - {series: 'planray_runs{status="interrupted"}', values: 3 3 3}
      - {series: 'planray_runs{status="quarantined"}', values: 0 0 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: PlanrayQuarantinedRun}
      - eval_time: 2m
        alertname: PlanrayQuarantinedRun
        exp_alerts:
          - exp_labels: {severity: critical, status: quarantined}
            exp_annotations: {summary: "Quarantined runs: 1. `planray status` gives each one's reason."}

  - name: an approval is stale after an hour, and a question never
    interval: 1m
    input_series:
      - {series: 'planray_oldest_wait_age_seconds{kind="approval"}', values: 0+60x70}
      - {series: 'planray_oldest_wait_age_seconds{kind="question"}', values: 0+60x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: PlanrayStaleApproval}
      - eval_time: 61m
        alertname: PlanrayStaleApproval
        exp_alerts:
          - exp_labels: {severity: warning, kind: approval}
            exp_annotations: {summary: The oldest approval has waited for more than an hour.}

  - name: a storm is many replans after failures, and more of them than runs
    interval: 1m
    input_series:
      - {series: 'planray_replans_total{instance="storm", trigger="retries_exhausted"}', values: 0+3x30}
      - {series: 'planray_runs_created_total{instance="storm"}', values: 0+0x30}
      - {series: 'planray_replans_total{instance="busy", trigger="retries_exhausted"}', values: 0+3x30}
      - {series: 'planray_runs_created_total{instance="busy"}', values: 0+50x30}
      - {series: 'planray_replans_total{instance="reviewing", trigger="every_step"}', values: 0+30x30}
      - {series: 'planray_replans_total{instance="reviewing", trigger="data_missing"}', values: 0+0.5x30}
      - {series: 'planray_runs_created_total{instance="reviewing"}', values: 0+0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: PlanrayReplanStorm
        exp_alerts:
          - exp_labels: {severity: warning, phase: planning, instance: storm}
            exp_annotations: {summary: Replans after failures outnumber new runs. See which trigger leads.}

  - name: a queue that grows fires, and a long one that drains does not
    interval: 1m
    input_series:
      - {series: 'planray_attempts_queued{specialist="billing"}', values: 100+20x30}
      - {series: 'planray_attempts_queued{specialist="default"}', values: 0 9000-100x29}
    alert_rule_test:
      - {eval_time: 10m, alertname: PlanrayQueueGrowing}
      - eval_time: 20m
        alertname: PlanrayQueueGrowing
        exp_alerts:
          - exp_labels: {severity: warning, phase: execution, specialist: billing}
            exp_annotations: {summary: "The queue of billing has grown for 15 minutes. Add executors, or raise a limit."}

  - name: a restart every minute is a loop, and a single one is not
    interval: 1m
    input_series:
      - {series: 'planray_actor_restarts_total{role="executor"}', values: 0+1x15}
      - {series: 'planray_actor_restarts_total{role="scheduler"}', values: 0x5 1x9}
    alert_rule_test:
      - eval_time: 12m
        alertname: PlanrayRestartLoop
        exp_alerts:
          - exp_labels: {severity: critical, role: executor}
            exp_annotations: {summary: The executor has been replaced more than 5 times in 10 minutes.}

  - name: a server is down if it misses more than a restart takes
    interval: 1m
    input_series:
      - {series: 'up{job="planray"}', values: 1 0 1 0 0 0 0}
    alert_rule_test:
      - {eval_time: 1m, alertname: PlanrayDown}
      - eval_time: 6m
        alertname: PlanrayDown
        exp_alerts:
          - exp_labels: {severity: critical, job: planray}
            exp_annotations: {summary: The server does not answer.}

  - name: a lost lease is one alert however many servers report it, and a server that is stopping is none
    interval: 1m
    input_series:
      - {series: 'planray_servers{status="stopping", instance="a"}', values: 1 1 0}
      - {series: 'planray_servers{status="lost", instance="a"}', values: 0 0 1}
      - {series: 'planray_servers{status="lost", instance="b"}', values: 0 0 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: PlanrayLeaseLost}
      - eval_time: 2m
        alertname: PlanrayLeaseLost
        exp_alerts:
          - exp_labels: {severity: warning, status: lost}
            exp_annotations: {summary: "Servers whose lease has run out in the last hour: 1. See `planray servers`."}

  - name: takeovers fire when they go on, and not for one round of replacements
    interval: 1m
    input_series:
      - {series: 'planray_takeovers_total{instance="a"}', values: 0+50x10 500x29 500+1x40}
    alert_rule_test:
      - {eval_time: 35m, alertname: PlanrayTakeoverLoop}
      - eval_time: 75m
        alertname: PlanrayTakeoverLoop
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Runs have been changing servers for half an hour.}

  - name: a stranded run fires unless a server soon comes that takes it
    interval: 1m
    input_series:
      - {series: planray_stranded_runs, values: 0 1 1 0 2 2 2 2}
    alert_rule_test:
      - {eval_time: 2m, alertname: PlanrayStrandedRun}
      - eval_time: 7m
        alertname: PlanrayStrandedRun
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Runs that no server can take: 2. `planray servers` gives the reasons."}

  - name: commits are slow on the server where one in ten is, and not where one in fifty is
    interval: 1m
    input_series:
      - {series: 'planray_journal_commit_duration_seconds_bucket{instance="a", le="0.1"}', values: 0+90x20}
      - {series: 'planray_journal_commit_duration_seconds_bucket{instance="a", le="0.5"}', values: 0+100x20}
      - {series: 'planray_journal_commit_duration_seconds_bucket{instance="a", le="+Inf"}', values: 0+100x20}
      - {series: 'planray_journal_commit_duration_seconds_bucket{instance="b", le="0.1"}', values: 0+98x20}
      - {series: 'planray_journal_commit_duration_seconds_bucket{instance="b", le="0.5"}', values: 0+100x20}
      - {series: 'planray_journal_commit_duration_seconds_bucket{instance="b", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: PlanraySlowCommits
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: One commit in twenty takes more than 100 ms. Look at the database or the disk.}

  - name: a timer may be late by a takeover, and not by a minute
    interval: 1m
    input_series:
      - {series: planray_timer_lateness_seconds, values: 0 12 72}
    alert_rule_test:
      - {eval_time: 1m, alertname: PlanrayLateTimer}
      - eval_time: 2m
        alertname: PlanrayLateTimer
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: A timer is more than a minute overdue.}

  - name: a budget fires for the tenant that stays near or at it, and not for a passing reservation
    interval: 1m
    input_series:
      - {series: 'planray_tenant_budget_dollars{tenant="acme"}', values: 100x8}
      - {series: 'planray_tenant_spent_dollars{tenant="acme"}', values: 95x8}
      - {series: 'planray_tenant_waiting_runs{tenant="acme"}', values: 3x8}
      - {series: 'planray_tenant_budget_dollars{tenant="rival"}', values: 100x8}
      - {series: 'planray_tenant_spent_dollars{tenant="rival"}', values: 85x4 100x3}
      - {series: 'planray_tenant_waiting_runs{tenant="rival"}', values: 0x4 1x3}
    alert_rule_test:
      - eval_time: 7m
        alertname: PlanrayBudgetNearlySpent
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme}
            exp_annotations: {summary: The tenant acme has spent more than 90% of its budget.}
      - eval_time: 7m
        alertname: PlanrayRunsWaitForBudget
        exp_alerts:
          - exp_labels: {severity: warning, tenant: acme}
            exp_annotations: {summary: "Runs of acme that wait for its budget: 3."}
