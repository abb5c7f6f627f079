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
