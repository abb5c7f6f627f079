# In Compose and on Kubernetes alike, the server's name is `planray`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: planray
    static_configs:
      - targets: ["planray:8000"]
