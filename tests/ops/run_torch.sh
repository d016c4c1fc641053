#!/usr/bin/env bash
# Tests truesum.torch and its example on PyTorch's CPU build.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
source "$here/cpu_torch.sh"

PYTHONPATH+=:$here "$python" -m unittest torch_test layers_test
"$python" -m truesum run -- "$python" "$here/team_test.py"
"$python" "$root/examples/sort_and_add.py" | grep -F 'truesum 1000.0'
