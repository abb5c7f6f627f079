apiVersion: 1
providers:
  - name: planray
    folder: Planray
    type: file
    options: {path: /etc/grafana/dashboards}
