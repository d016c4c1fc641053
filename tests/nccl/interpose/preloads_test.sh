#!/usr/bin/env bash
# Usage: preloads_test.sh [NCCL_DIRECTORY]
# Other preloaded libraries work in either order with truesum. One in front sees every call, and one
# behind sees what truesum forwards.
set -euo pipefail
export LD_LIBRARY_PATH=${1:+$1:}${LD_LIBRARY_PATH:-}
export TRUESUM_TYPES=bf16 # The client's fp32 sum is to be forwarded.
status=0

# Usage: expect SCOPE PRELOADS OUTPUT
expect() {
  local output
  output=$(LD_PRELOAD=$2 timeout 30 tests/nccl/preload_client "$1" | grep -E '^(saw|taken)' | xargs) || output+=" and a failure"
  [[ $output == "$3" ]] && return
  echo "FAILED: $2 in scope $1 gave '$output', and not '$3'"
  status=1
}

for pair in handle:hook handle:newer_hook global:tracer; do
  other=tests/nccl/lib${pair#*:}.so
  expect "${pair%:*}" "$other:./libtruesum.so" "saw bf16 saw fp32 taken 1"
  expect "${pair%:*}" "./libtruesum.so:$other" "saw fp32 taken 1"
done
# Without truesum too, a tracer does not see a call through NCCL's own handle.
expect handle "tests/nccl/libtracer.so:./libtruesum.so" "taken 1"
exit "$status"
