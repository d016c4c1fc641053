#!/usr/bin/env bash
# Checks the protocols' memory orderings under a model of PTX. check.py says how.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
source "$here/../../tools/setup/install.sh"

need_packages cpp gringo python3 # Debian's gringo has the solver, clingo.
python3 -B "$here/check.py"
