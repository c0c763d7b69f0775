#!/bin/bash
# Traces a PyTorch script with one torchrun on each node, into trace-JOB.json.gz:
#
#   sbatch --nodes=4 --gpus-per-node=8 torchrun.sbatch --nproc-per-node=8 train.py --epochs 3
#
# The nodes must share the working directory, and have gpuagent and torchrun on their PATH.
#SBATCH --job-name=clustertrace
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
set -euo pipefail

# This script runs on the job's first node. Jobs that share it get different ports.
endpoint=$(hostname):$((20000 + SLURM_JOB_ID % 10000))

exec srun --kill-on-bad-exit --cpus-per-task="${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}" \
  gpuagent --pytorch --out "trace-$SLURM_JOB_ID.json.gz" \
  torchrun --nnodes="$SLURM_JOB_NUM_NODES" --rdzv-backend=c10d --rdzv-endpoint="$endpoint" \
  --rdzv-id="$SLURM_JOB_ID" "${@:?name the script}"
