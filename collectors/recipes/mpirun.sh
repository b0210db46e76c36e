#!/usr/bin/env bash
# Open MPI starting a torch.distributed job, one process a rank:
#     MASTER=first-node ./mpirun.sh -np 8 --host a:4,b:4 -- python train.py
# tracecorr and the working folder must be on a file system that all nodes share.
set -euo pipefail

options=()
while [ "$1" != -- ]; do options+=("$1") && shift; done && shift

# mpirun takes only the variables that -x names to other nodes. The collector needs the first.
exec tracecorr run -o "${RUN_FOLDER:-tracecorr-runs/job}" -- \
  mpirun "${options[@]}" -x PYTHONPATH \
  -x MASTER_ADDR="$MASTER" -x MASTER_PORT="${PORT:-29500}" \
  sh -c 'RANK=$OMPI_COMM_WORLD_RANK WORLD_SIZE=$OMPI_COMM_WORLD_SIZE \
    LOCAL_RANK=$OMPI_COMM_WORLD_LOCAL_RANK exec "$@"' sh "$@"
