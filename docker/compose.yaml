# A Ray head, workers and MLflow on one machine. See docs/clusters.md.
name: reap

x-image: &image
  image: reap-ray:0.1.0
  restart: unless-stopped
  init: true

x-ray: &ray
  <<: *image
  # Only a ceiling. Ray's object store takes 30% of the host's memory, up to 200 GB.
  shm_size: 256gb
  environment: &ray-environment
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a long random string}
    MLFLOW_TRACKING_URI: http://mlflow:5000
    HF_HOME: /storage/huggingface
  volumes:
    - storage:/storage
    - ${REAP_DATA:?set it to the folder that holds your data}:/data:ro

services:
  head:
    <<: *ray
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: {TORCH_INDEX_URL: "${TORCH_INDEX_URL:-}"}
    command: ray start --head --block --num-cpus=0 --num-gpus=0 --dashboard-host=0.0.0.0
    ports: ["127.0.0.1:8265:8265"]
    healthcheck:
      test: [CMD, ray, health-check]
      interval: 15s
      start_period: 60s

  worker:
    <<: *ray
    pull_policy: never
    deploy: {replicas: "${REAP_WORKERS:-2}"}
    environment:
      <<: *ray-environment
      WORKERS: ${REAP_WORKERS:-2}
    # Every container sees all of the host's cores, so each claims only its share.
    command:
      - sh
      - -c
      - |
        share=$$(($$(nproc) / WORKERS))
        exec ray start --block --address=head:6379 --num-cpus=$$((share > 0 ? share : 1))
    depends_on:
      head: {condition: service_healthy}

  mlflow:
    <<: *image
    pull_policy: never
    command: mlflow server --host 0.0.0.0 --workers 1 --artifacts-destination /artifacts
    environment:
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow@postgres/mlflow
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string}
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:5000,127.0.0.1:5000
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["artifacts:/artifacts"]
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17.4
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, mlflow]
      interval: 5s

volumes:
  artifacts:
  database:
  storage:
