#!/usr/bin/env bash
# Usage: gpu_wheel.sh WHEEL [NCCL_LIBRARY]
# On a machine with a GPU and PyTorch, installs the wheel without a network, and runs check, bench,
# and a PyTorch job in exact and audit modes. NCCL_LIBRARY, if given, is for bench.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
wheel=$(realpath "${1:?usage: gpu_wheel.sh WHEEL [NCCL_LIBRARY]}")
nccl=${2:+$(realpath "$2")}
nvidia-smi -L || { echo "skipped: no GPU" && exit 77; }
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

python3 -m pip install --quiet --disable-pip-version-check --no-index --target site "$wheel"
export PYTHONPATH=$scratch/site${PYTHONPATH:+:$PYTHONPATH} PATH=$scratch/site/bin:$PATH
export NCCL_SOCKET_IFNAME=lo GLOO_SOCKET_IFNAME=lo TRUESUM_TIMEOUT=30

failures=()
# Usage: step NAME COMMAND...
step() {
  "${@:2}" || failures+=("$1")
  echo "== $1 ended at $SECONDS s"
}

# Usage: torch_job MODE
torch_job() {
  local torchrun=(python3 -m torch.distributed.run --nproc-per-node 3 --rdzv-backend c10d
    --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1)
  local run=(truesum run --mode "$1" --summary json --) command
  if [[ $1 == exact ]]; then
    command=("${run[@]}" "${torchrun[@]}")
  else
    command=("${torchrun[@]}" --no-python "${run[@]}" python3)
  fi
  OMP_NUM_THREADS=1 NCCL_MAX_CTAS=4 NCCL_IB_DISABLE=1 TRUESUM_SUMMARY_FILE=$1.jsonl \
    python3 -m truesum.mps timeout 60 "${command[@]}" "$here/torch_job.py" &&
    python3 "$here/check_summary.py" "$1" "$1.jsonl"
}

step version truesum --version
step check timeout 240 truesum check --stress 5s --json
step bench timeout 60 truesum bench --ranks 4 -e 4M -f 64 --compact -T 20 ${nccl:+--nccl "$nccl"}
step exact torch_job exact
step audit torch_job audit
echo "$((5 - ${#failures[@]})) passed, ${#failures[@]} failed ${failures[*]}"
((${#failures[@]} == 0))
