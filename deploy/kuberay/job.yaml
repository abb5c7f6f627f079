# One run as a Ray job on the cluster of cluster.yaml, without the server. Its journal is the head's, so it outlives the
# job, and the same --id continues the run.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: planray-licences
spec:
  clusterSelector: {ray.io/cluster: planray}
  submissionMode: HTTPMode
  entrypoint: planray run examples/licences/plan.yaml --config deploy/planray.toml --id licences
