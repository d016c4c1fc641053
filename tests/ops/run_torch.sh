#!/usr/bin/env bash
# Tests truesum.torch and its example on PyTorch's CPU build.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
source "$here/../../tools/setup/install.sh"
install_once "$cache/pytorch" install_conda_packages "$cache/pytorch" 'pytorch 2.* cpu_generic*' \
  'python 3.12.*' numpy
source "$here/../scratch_package.sh"

export OMP_NUM_THREADS=1 TEST_DEVICE=cpu PYTHONDONTWRITEBYTECODE=1
PYTHONPATH+=:$here "$cache/pytorch/bin/python" -m unittest torch_test layers_test
"$cache/pytorch/bin/python" -m truesum run -- "$cache/pytorch/bin/python" "$here/team_test.py"
"$cache/pytorch/bin/python" "$root/examples/sort_and_add.py" | grep -F 'truesum 1000.0'
