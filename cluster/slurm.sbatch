#!/usr/bin/env bash
# Runs one job on a Ray cluster that lasts as long as the allocation:
#   sbatch cluster/slurm.sbatch source storage=/shared/runs data.root=/shared/data
# `reap` must be on PATH. With several nodes, export MLFLOW_TRACKING_URI. A requeued job resumes.
# With no arguments it only holds the cluster, for `reap submit` through an SSH tunnel.
#SBATCH --job-name=reap
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=48
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@60
set -euo pipefail

export RAY_AUTH_MODE=token RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1
RAY_AUTH_TOKEN=${RAY_AUTH_TOKEN:-$(python -c 'import secrets; print(secrets.token_hex(32))')}
export RAY_AUTH_TOKEN

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address="${nodes[0]}:$port"
on_node() {
  srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    python -m reap_ray.runtime.node --num-cpus="$SLURM_CPUS_PER_TASK" "${@:2}" &
}

on_node "${nodes[0]}" --head --port="$port"
timeout 300 bash -c "until ray health-check --address '$address' 2>/dev/null; do sleep 2; done"
for node in "${nodes[@]:1}"; do
  on_node "$node" --address="$address"
done

export RAY_ADDRESS=$address
timeout 300 python - "${#nodes[@]}" <<'PYTHON'
import sys, time, ray
ray.init()
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]):
    time.sleep(2)
PYTHON

if (($# == 0)); then
  # Others can often read a job's log, so the token goes to a file that only its owner can.
  mkdir -p ~/.ray
  token_file=$(mktemp ~/.ray/"reap-$SLURM_JOB_ID-XXXX.token")
  trap 'rm -f "$token_file"' EXIT
  printf %s "$RAY_AUTH_TOKEN" >"$token_file"
  echo "Ray is up. Tunnel to port 8265 of ${nodes[0]}. Its token is in $token_file"
  wait
else
  # As the batch process it gets Slurm's signal, and Slurm ends the nodes after it.
  exec reap run "$@"
fi
