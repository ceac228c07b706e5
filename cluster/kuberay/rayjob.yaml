# A sweep on the cluster of raycluster.yaml, with the code that is in its image.
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: reap-sweep, namespace: reap}
spec:
  clusterSelector: {ray.io/cluster: reap}
  submissionMode: HTTPMode
  entrypoint: >-
    reap run sweep storage=/storage/runs data.root=/storage/data
    scaling.device=cuda sweep.max_concurrent=6
