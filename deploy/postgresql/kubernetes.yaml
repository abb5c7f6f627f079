# Two Planray servers that share their runs through PostgreSQL. Each has a Ray cluster of its own, inside its pod, so this
# needs no KubeRay. Use it in place of ../kuberay/cluster.yaml, or in another namespace. It needs a secret:
#   kubectl create secret generic planray --from-literal=PGPASSWORD=… --from-literal=PLANRAY_TOKEN=…
apiVersion: v1
kind: Service
metadata:
  name: planray
spec:
  selector: {app: planray}
  ports:
    - {name: http, port: 8000}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: planray
spec:
  replicas: 2
  selector:
    matchLabels: {app: planray}
  template:
    metadata:
      labels: {app: planray}
    spec:
      terminationGracePeriodSeconds: 90
      # The pod's first process then reaps those of Ray that end.
      shareProcessNamespace: true
      # Kubernetes would describe the Service in variables that start with PLANRAY_, as settings do.
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: planray}
      containers:
        - name: planray
          image: planray:0.2.0
          command: [planray, serve, --host, 0.0.0.0, --port, "8000", --config, deploy/postgresql/planray.toml]
          env:
            - {name: PLANRAY_DATABASE, value: "postgresql://planray@postgresql/planray"}
          envFrom:
            - secretRef: {name: planray}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          startupProbe:
            httpGet: {path: /healthz, port: 8000}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: 8000}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: 8000}
            timeoutSeconds: 10
          volumeMounts:
            - {name: home, mountPath: /data}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        # It outlives a restart of the container, after which its locks prove that the old executors are dead.
        - {name: home, emptyDir: {}}
        - {name: shared-memory, emptyDir: {medium: Memory}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: planray
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: planray}
---
apiVersion: v1
kind: Service
metadata:
  name: postgresql
spec:
  clusterIP: None
  selector: {app: planray-postgresql}
  ports:
    - {name: postgresql, port: 5432}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgresql
spec:
  serviceName: postgresql
  selector:
    matchLabels: {app: planray-postgresql}
  template:
    metadata:
      labels: {app: planray-postgresql}
    spec:
      containers:
        - name: postgresql
          image: postgres:17
          env:
            - {name: POSTGRES_USER, value: planray}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: planray, key: PGPASSWORD}
            # A new volume may hold lost+found, and PostgreSQL wants an empty folder.
            - {name: PGDATA, value: /var/lib/postgresql/data/cluster}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          readinessProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1, --username, planray]
          volumeMounts:
            - {name: database, mountPath: /var/lib/postgresql/data}
  volumeClaimTemplates:
    - metadata: {name: database}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
