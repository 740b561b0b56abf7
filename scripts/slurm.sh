#!/usr/bin/env bash
# Runs one nlo command on a Ray cluster that spans a Slurm job's nodes. It has not been run under a real Slurm.
#   sbatch --nodes 2 --gpus-per-node 4 scripts/slurm.sh train CORPUS --out RUN
# Activate nlo's environment first. It and RUN must be on a file system that every node mounts.
# NLO_HEAD_IP gives the address at which the other nodes reach the first; by default it is that node's first address.
# Neither `ray stop` nor `ray symmetric-run` is used, as they end every Ray process of yours on a node, other jobs' too.
#SBATCH --job-name=nlo
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --requeue
set -euo pipefail

export RAY_AUTH_MODE=token RAY_AUTH_TOKEN NLO_HEAD_IP NLO_HEAD_PORT
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
NLO_HEAD_IP=${NLO_HEAD_IP:-$(hostname --all-ip-addresses | cut -d ' ' -f 1)}
NLO_HEAD_PORT=$((20000 + SLURM_JOB_ID % 10000)) # above the ports of Ray's workers, and apart from other jobs' heads

# One task on each node. Ray would count all of a node's CPUs, so it is told the job's share.
srun --ntasks="$SLURM_JOB_NUM_NODES" --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -ec '
  options=(--block --num-cpus="$SLURM_CPUS_PER_TASK" --disable-usage-stats)
  options+=(--min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)
  if [ "$SLURM_NODEID" = 0 ]; then
    exec ray start --head --node-ip-address="$NLO_HEAD_IP" --port="$NLO_HEAD_PORT" --include-dashboard=false "${options[@]}"
  fi
  until (: <"/dev/tcp/$NLO_HEAD_IP/$NLO_HEAD_PORT") 2>/dev/null; do sleep 1; done
  exec ray start --address="$NLO_HEAD_IP:$NLO_HEAD_PORT" "${options[@]}"
' >&2 &
nodes=$!
trap 'kill "$nodes" 2>/dev/null || true' EXIT

# nlo sizes its work by the GPUs that it finds, so every node has to be there first.
export RAY_ADDRESS=$NLO_HEAD_IP:$NLO_HEAD_PORT
timeout 300 bash -c 'until (: <"/dev/tcp/$NLO_HEAD_IP/$NLO_HEAD_PORT") 2>/dev/null; do sleep 1; done' &&
  timeout 300 python -c '
import os, time, ray
ray.init(os.environ["RAY_ADDRESS"], logging_level="error")
while sum(node["Alive"] for node in ray.nodes()) < int(os.environ["SLURM_JOB_NUM_NODES"]):
    time.sleep(1)
' || { echo "Error: Ray did not start on all $SLURM_JOB_NUM_NODES nodes." >&2; exit 1; }

nlo "$@"
