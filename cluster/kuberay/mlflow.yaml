# MLflow on PostgreSQL, reachable inside the cluster only.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: postgres}
spec:
  serviceName: postgres
  selector: {matchLabels: {app: postgres}}
  template:
    metadata: {labels: {app: postgres}}
    spec:
      containers:
        - name: postgres
          image: postgres:17.4
          env:
            - {name: POSTGRES_USER, value: mlflow}
            - {name: PGDATA, value: /var/lib/postgresql/data/mlflow}
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: reap-secrets, key: postgres_password}}
          readinessProbe: {exec: {command: [pg_isready, -h, 127.0.0.1, -U, mlflow]}}
          volumeMounts: [{name: data, mountPath: /var/lib/postgresql/data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 10Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: postgres}
spec:
  selector: {app: postgres}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: mlflow}
spec:
  selector: {matchLabels: {app: mlflow}}
  template:
    metadata: {labels: {app: mlflow}}
    spec:
      # A service called mlflow would otherwise set MLFLOW_PORT, which the server reads.
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: mlflow
          image: reap-ray:0.1.0
          command: [mlflow, server, --host=0.0.0.0, --workers=1, --artifacts-destination=/storage/mlflow]
          env:
            - {name: MLFLOW_BACKEND_STORE_URI, value: "postgresql+psycopg2://mlflow@postgres/mlflow"}
            - {name: MLFLOW_SERVER_ALLOWED_HOSTS, value: "mlflow:5000,localhost:5000,127.0.0.1:5000"}
            - name: PGPASSWORD
              valueFrom: {secretKeyRef: {name: reap-secrets, key: postgres_password}}
          readinessProbe: {tcpSocket: {port: 5000}}
          resources: {requests: {cpu: 500m, memory: 1Gi}}
          volumeMounts: [{name: storage, mountPath: /storage}]
      volumes:
        - {name: storage, persistentVolumeClaim: {claimName: reap-storage}}
---
apiVersion: v1
kind: Service
metadata: {name: mlflow}
spec:
  selector: {app: mlflow}
  ports: [{port: 5000}]
