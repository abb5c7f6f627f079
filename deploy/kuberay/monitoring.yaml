# Prometheus and Grafana for the server of cluster.yaml. Their ConfigMaps come from ../kustomization.yaml.
#   kubectl port-forward service/grafana 3000
apiVersion: v1
kind: Service
metadata:
  name: prometheus
spec:
  selector: {app: planray-prometheus}
  ports:
    - {name: http, port: 9090}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prometheus
spec:
  selector:
    matchLabels: {app: planray-prometheus}
  template:
    metadata:
      labels: {app: planray-prometheus}
    spec:
      containers:
        - name: prometheus
          image: prom/prometheus:v2.53.4
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          readinessProbe:
            httpGet: {path: /-/ready, port: 9090}
          volumeMounts:
            - {name: config, mountPath: /etc/prometheus}
            - {name: samples, mountPath: /prometheus}
      volumes:
        - {name: config, configMap: {name: prometheus}}
        # The history goes with the pod. Use a claim to keep it.
        - {name: samples, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: grafana
spec:
  selector: {app: planray-grafana}
  ports:
    - {name: http, port: 3000}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: grafana
spec:
  selector:
    matchLabels: {app: planray-grafana}
  template:
    metadata:
      labels: {app: planray-grafana}
    spec:
      containers:
        - name: grafana
          image: grafana/grafana:11.6.0
          # There are no accounts: whoever reaches the port can look, and nobody can edit.
          env:
            - {name: GF_AUTH_ANONYMOUS_ENABLED, value: "true"}
            - {name: GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION, value: "true"}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          readinessProbe:
            httpGet: {path: /api/health, port: 3000}
          volumeMounts:
            - {name: datasources, mountPath: /etc/grafana/provisioning/datasources}
            - {name: providers, mountPath: /etc/grafana/provisioning/dashboards}
            - {name: dashboards, mountPath: /etc/grafana/dashboards}
      volumes:
        - {name: datasources, configMap: {name: grafana-datasources}}
        - {name: providers, configMap: {name: grafana-providers}}
        - {name: dashboards, configMap: {name: grafana-dashboards}}
