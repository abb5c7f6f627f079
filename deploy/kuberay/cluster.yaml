# A Ray cluster that autoscales, with the Planray server beside its head. It needs KubeRay 1.7 or later, and a secret:
#   kubectl create secret generic planray-ray --from-literal=auth_token=$(openssl rand -hex 32)
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: planray-journal
spec:
  # A block device. SQLite's log and the owners' locks do not work on a network file system.
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: planray
spec:
  selector: {ray.io/cluster: planray, ray.io/node-type: head}
  ports:
    - {name: http, port: 8000, targetPort: 8000}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: planray
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token, secretName: planray-ray}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    # Version 2 wants pods that are never restarted, and the server's container must be.
    version: v1
    idleTimeoutSeconds: 120
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        restartPolicy: Always
        terminationGracePeriodSeconds: 120
        # The server watches the processes of its Orchestrator, Scheduler and Replanner, which Ray starts in ray-head.
        shareProcessNamespace: true
        securityContext:
          runAsNonRoot: true
          runAsUser: 1000
          fsGroup: 1000
          fsGroupChangePolicy: OnRootMismatch
        containers:
          - name: ray-head
            image: planray:0.2.0
            resources:
              requests: {cpu: "2", memory: 4Gi}
              limits: {memory: 4Gi}
            lifecycle:
              preStop:
                exec:
                  # Ray must outlast the server's drain.
                  command: [sh, -c, "while wget -q -O /dev/null http://127.0.0.1:8000/healthz; do sleep 1; done"]
            volumeMounts:
              - {name: journal, mountPath: /data}
              - {name: ray-logs, mountPath: /tmp/ray}
          - name: planray
            image: planray:0.2.0
            command:
              - sh
              - -c
              - >-
                until ray health-check --address=127.0.0.1:6379; do sleep 1; done &&
                exec planray serve --host 0.0.0.0 --port 8000 --config deploy/planray.toml --address auto
            env:
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: {name: planray-ray, key: auth_token}
            ports:
              - {name: http, containerPort: 8000}
            resources:
              requests: {cpu: "1", memory: 1Gi}
              limits: {memory: 2Gi}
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
              timeoutSeconds: 5
            volumeMounts:
              - {name: journal, mountPath: /data}
              - {name: ray-logs, mountPath: /tmp/ray}
        volumes:
          - name: journal
            persistentVolumeClaim: {claimName: planray-journal}
          - name: ray-logs
            emptyDir: {}
  workerGroupSpecs:
    - groupName: workers
      replicas: 1
      minReplicas: 1
      maxReplicas: 8
      rayStartParams:
        resources: '"{\"worker\": 4}"'
      template:
        spec:
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
          containers:
            - name: ray-worker
              image: planray:0.2.0
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {cpu: "2", memory: 4Gi}
