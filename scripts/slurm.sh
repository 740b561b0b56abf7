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

export RAY_AUTH_MODE=token RAY_AUTH_TOKEN NLO_HEAD_IP NLO_HEAD_PORT NLO_CLIENT_PORT
export RAY_idle_worker_killing_time_threshold_ms=30000  # or each shard that is encoded would start new processes
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
NLO_HEAD_IP=${NLO_HEAD_IP:-$(hostname --all-ip-addresses | cut -d ' ' -f 1)}
# Other users' jobs may share this node, so the system chooses the head's two ports.
read -r NLO_HEAD_PORT NLO_CLIENT_PORT < <(python -c '
import socket
print(*(each.getsockname()[1] for each in [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]))')

# One task on each node. Ray would count all of a node's CPUs and memory, so it is told the job's share.
srun --ntasks="$SLURM_JOB_NUM_NODES" --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -ec '
  options=(--block --num-cpus="$SLURM_CPUS_PER_TASK" --disable-usage-stats)
  options+=(--min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)
  megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK))}
  if [ "$megabytes" -gt 0 ]; then # a tenth is for the object store, and a fifth for Ray itself and the driver
    options+=(--memory=$((megabytes * 7 / 10 << 20)) --object-store-memory=$((megabytes / 10 << 20)))
  fi
  # The cache of vectors belongs on the disk of this node. It never takes more than half of the free space.
  if [ -z "${NLO_CACHE_DIR:-}" ]; then
    export NLO_CACHE_DIR=${SLURM_TMPDIR:-${TMPDIR:-/tmp}}/nlo-cache-$UID NLO_CACHE_GB=${NLO_CACHE_GB:-1000}
    mkdir -p -m 700 "$NLO_CACHE_DIR"
    [ -O "$NLO_CACHE_DIR" ] || { echo "Error: $NLO_CACHE_DIR belongs to another user. Set NLO_CACHE_DIR." >&2; exit 1; }
  fi
  if [ "$SLURM_NODEID" = 0 ]; then
    options+=(--port="$NLO_HEAD_PORT" --ray-client-server-port="$NLO_CLIENT_PORT" --include-dashboard=false)
    exec ray start --head --node-ip-address="$NLO_HEAD_IP" "${options[@]}"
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
