# Data, runs and caches. Every Ray pod mounts it, so its storage class must allow ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: reap-storage}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 200Gi}}
---
# Gives the new volume to the image's user. By default, fsGroup skips ReadWriteMany volumes.
apiVersion: batch/v1
kind: Job
metadata: {name: reap-storage-owner}
spec:
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: chown
          image: reap-ray:0.1.0
          command: [chown, "1000:1000", /storage]
          securityContext: {runAsUser: 0}
          volumeMounts: [{name: storage, mountPath: /storage}]
      volumes:
        - {name: storage, persistentVolumeClaim: {claimName: reap-storage}}
