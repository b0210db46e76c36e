#!/usr/bin/env bash
# Slurm, with one wrapper around srun:  sbatch slurm.sbatch train.py
# tracecorr and the working folder must be on a file system that all nodes share.
# Options on sbatch's command line override these. --mem=0 is all of a node's memory.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:8
#SBATCH --cpus-per-task=64
#SBATCH --mem=0
set -euo pipefail

master=$(scontrol show node "$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)" |
  sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')

# Some Slurm releases give srun's task one CPU unless srun is told again.
# `srun tracecorr run -- torchrun ...` works too, with one wrapper a node.
tracecorr run -o "tracecorr-runs/slurm-$SLURM_JOB_ID" -- \
  srun --cpus-per-task "$SLURM_CPUS_PER_TASK" \
  bash -c 'exec torchrun --node-rank "$SLURM_NODEID" "$@"' torchrun \
  --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "${RANKS_A_NODE:-gpu}" \
  --master-addr "$master" --master-port "${PORT:-29500}" "$@"
