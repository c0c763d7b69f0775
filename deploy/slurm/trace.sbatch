#!/bin/bash
# Traces a program that Slurm starts once for each rank, into trace-JOB.json.gz:
#
#   sbatch --nodes=4 --ntasks-per-node=8 --gpus-per-node=8 trace.sbatch ./train --epochs 3
#   sbatch trace.sbatch --steps 10:20 ./train       # gpuagent's options come first
#
# The nodes must share the working directory, and have gpuagent on their PATH.
#SBATCH --job-name=clustertrace
#SBATCH --nodes=2
set -euo pipefail

exec srun --kill-on-bad-exit gpuagent --out "trace-$SLURM_JOB_ID.json.gz" "${@:?name the program}"
