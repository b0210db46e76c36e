#!/usr/bin/env bash
# Slurm, with one wrapper around srun:  sbatch slurm.sbatch train.py
# tracecorr and the working folder must be on a file system that all nodes share.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
set -euo pipefail

master=$(scontrol show node "$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)" |
  sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')

# `srun tracecorr run -- torchrun ...` works too, with one wrapper a node.
tracecorr run -o "tracecorr-runs/slurm-$SLURM_JOB_ID" -- \
  srun bash -c 'exec torchrun --node-rank "$SLURM_NODEID" "$@"' torchrun \
  --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "${RANKS_A_NODE:-gpu}" \
  --master-addr "$master" --master-port "${PORT:-29500}" "$@"
