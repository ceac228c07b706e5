# Gives the worker every GPU. Keep to one worker, or Ray would count each GPU twice.
services:
  worker:
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
