#!/usr/bin/env bash
# torchrun on several nodes. On each one:
#     MASTER=first-node NODES=2 NODE_RANK=0 ./torchrun.sh train.py
set -euo pipefail

exec tracecorr run -o "${RUN_FOLDER:-tracecorr-runs/job}" -- \
  torchrun --nnodes "$NODES" --node-rank "$NODE_RANK" --nproc-per-node "${RANKS_A_NODE:-gpu}" \
  --master-addr "$MASTER" --master-port "${PORT:-29500}" "$@"
