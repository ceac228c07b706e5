# One worker with every GPU and every core. With two, Ray would count each GPU twice.
services:
  worker:
    environment: {WORKERS: "1"}
    deploy:
      replicas: 1
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
