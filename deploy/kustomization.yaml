# The cluster with Prometheus and Grafana, which read the same files as in Compose: kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [kuberay/cluster.yaml, kuberay/monitoring.yaml]
configMapGenerator:
  - name: prometheus
    files: [prometheus/prometheus.yml, prometheus/alerts.yml]
  - name: grafana-datasources
    files: [grafana/provisioning/datasources/prometheus.yaml]
  - name: grafana-providers
    files: [grafana/provisioning/dashboards/planray.yaml]
  - name: grafana-dashboards
    files:
      - grafana/dashboards/overview.json
      - grafana/dashboards/planning.json
      - grafana/dashboards/executors.json
      - grafana/dashboards/fleet.json
