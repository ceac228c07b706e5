# A head that holds the drivers, and GPU workers that scale from zero.
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: reap}
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        securityContext: &security
          runAsNonRoot: true
          fsGroup: 1000
          fsGroupChangePolicy: OnRootMismatch  # or each new pod would walk the whole volume
        containers:
          - name: ray-head
            image: reap-ray:0.1.0
            env: &env
              - {name: MLFLOW_TRACKING_URI, value: "http://mlflow:5000"}
              - {name: HF_HOME, value: /storage/huggingface}
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts: &mounts
              - {name: storage, mountPath: /storage}
        volumes: &volumes
          - {name: storage, persistentVolumeClaim: {claimName: reap-storage}}
  workerGroupSpecs:
    # One GPU a pod. p4d and a2 nodes have 12 CPUs for each GPU, and Kubernetes keeps some of them.
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          securityContext: *security
          tolerations: &tolerations [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          containers:
            - name: ray-worker
              image: reap-ray:0.1.0
              env: *env
              resources:
                requests: {cpu: "10", memory: 40Gi, nvidia.com/gpu: 1}
                limits: {cpu: "10", memory: 40Gi, nvidia.com/gpu: 1}
              volumeMounts: *mounts
          volumes: *volumes
    # A whole node a pod, since NVLink joins only the GPUs of one pod. To use it, raise its
    # maxReplicas and set the other group's to 0.
    - groupName: gpu-node
      replicas: 0
      minReplicas: 0
      maxReplicas: 0
      rayStartParams: {}
      template:
        spec:
          securityContext: *security
          tolerations: *tolerations
          containers:
            - name: ray-worker
              image: reap-ray:0.1.0
              env: *env
              resources:
                requests: {cpu: "88", memory: 320Gi, nvidia.com/gpu: 8}
                limits: {cpu: "88", memory: 320Gi, nvidia.com/gpu: 8}
              volumeMounts: *mounts
          volumes: *volumes
