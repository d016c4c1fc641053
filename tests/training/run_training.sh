#!/usr/bin/env bash
# Tests order-free gradients and their example on PyTorch's CPU build.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
source "$here/../ops/cpu_torch.sh"

PYTHONPATH+=:$root/tests/ops:$root/tools/benchmark
"$python" "$here/training_test.py"
"$python" "$here/llama_job.py" --model tiny --steps 10 --context 16
"$here/example.sh" "$python" 1 3
