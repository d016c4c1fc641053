#!/usr/bin/env bash
# Tests truesum.torch and its example on PyTorch's CPU build.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
source "$here/../../tools/setup/install.sh"
install_once "$cache/pytorch" install_conda_packages "$cache/pytorch" 'pytorch 2.* cpu_generic*' \
  'python 3.12.*' numpy
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cd "$root"
tools/bazel build --noshow_progress --show_result=0 //:libtruesum{,_ops}.so
cp -r python/truesum "$scratch"
install -D -t "$scratch/truesum/lib" "$(tools/bazel info bazel-bin)"/libtruesum{,_ops}.so

cd "$scratch"
export PYTHONPATH=$scratch OMP_NUM_THREADS=1 TEST_DEVICE=cpu PYTHONDONTWRITEBYTECODE=1
PYTHONPATH+=:$here "$cache/pytorch/bin/python" -m unittest torch_test layers_test
"$cache/pytorch/bin/python" -m truesum run -- "$cache/pytorch/bin/python" "$here/team_test.py"
"$cache/pytorch/bin/python" "$root/examples/sort_and_add.py" | grep -F 'truesum 1000.0'
