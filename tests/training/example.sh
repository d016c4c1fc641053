#!/usr/bin/env bash
# Usage: example.sh PYTHON RANKS...
# Fails unless examples/same_weights.py prints one hash for all of these numbers of ranks.
set -euo pipefail
example=$(dirname "${BASH_SOURCE[0]}")/../../examples/same_weights.py
export GLOO_SOCKET_IFNAME=lo NCCL_SOCKET_IFNAME=lo OMP_NUM_THREADS=1

for ranks in "${@:2}"; do
  printed=$("$1" -m torch.distributed.run --nproc-per-node="$ranks" --rdzv-backend=c10d \
    --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1 "$example" | grep '^weights: ')
  echo "report: on $ranks: $printed"
  [[ $printed == "${first:=$printed}" ]]
done
