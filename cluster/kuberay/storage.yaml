# Data, runs and caches. Every Ray pod mounts it, so its storage class must allow ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: reap-storage}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 200Gi}}
