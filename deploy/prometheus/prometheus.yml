# In Compose and on Kubernetes alike, the server's name is `planray`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: planray
    # Tenants' budgets and spend are shown only to a token that may `monitor`:
    # authorization: {credentials_file: /run/secrets/planray-monitor}
    static_configs:
      - targets: ["planray:8000"]
