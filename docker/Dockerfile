# One image for Ray's head, its workers and the MLflow server. Build from the repository's root.
# torch's default wheels carry CUDA 13. For CUDA 12 or CPUs, pass that index of PyTorch's as
# TORCH_INDEX_URL.
FROM python:3.11.11-slim-bookworm

# torch.compile needs a compiler, and KubeRay's probes need wget. Without libibverbs, NCCL
# passes over InfiniBand and RoCE and falls back to sockets.
RUN apt-get update \
 && apt-get install -y --no-install-recommends g++ ibverbs-providers libibverbs1 wget \
 && rm -rf /var/lib/apt/lists/*

ARG TORCH_INDEX_URL=
COPY . /src
RUN cd /src && docker/install.sh /opt/venv && rm -rf /src

# Ray asks the cloud metadata addresses who hosts it unless ray_bootstrap_config.yaml exists.
# KubeRay starts Ray in a login shell, which resets PATH.
RUN useradd --create-home --uid 1000 reap \
 && echo '{}' >/home/reap/ray_bootstrap_config.yaml \
 && echo 'export PATH=/opt/venv/bin:$PATH:/usr/local/nvidia/bin' >/etc/profile.d/venv.sh \
 && install -d -o reap /storage /artifacts

ARG CODE_COMMIT=
# GKE mounts the GPU driver at /usr/local/nvidia, and leaves it to the image to look there.
ENV PATH=/opt/venv/bin:$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    REAP_CODE_COMMIT=$CODE_COMMIT \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
USER 1000
WORKDIR /home/reap
CMD ["reap", "--help"]
