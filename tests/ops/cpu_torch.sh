# shellcheck shell=bash
# Sets $python to one with PyTorch's CPU build, and enters a scratch folder that holds the package.

source "$(dirname "${BASH_SOURCE[0]}")/../../tools/setup/install.sh"
install_once "$cache/pytorch" install_conda_packages "$cache/pytorch" 'pytorch 2.* cpu_generic*' \
  'python 3.12.*' numpy
source "$root/tests/scratch_package.sh"

export python=$cache/pytorch/bin/python OMP_NUM_THREADS=1 TEST_DEVICE=cpu PYTHONDONTWRITEBYTECODE=1
