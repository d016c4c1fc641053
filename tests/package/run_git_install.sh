#!/usr/bin/env bash
# Installs the checkout's last commit with pip, as a user without root or MPI would, and
# runs the command outside the checkout.
set -euo pipefail
source "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../../tools/setup/install.sh"
[[ -e $root/.git ]] || { echo "skipped: this tree is not a git checkout" && exit 77; }
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

url=$(python3 -c 'import pathlib, sys; print(pathlib.Path(sys.argv[1]).as_uri())' "$root")
make_venv "$scratch/environment" pip
mkdir forbidden
for program in apt-get dpkg-query mpicc sudo; do ln -s /bin/false "forbidden/$program"; done
PATH=$scratch/forbidden:$PATH environment/bin/pip install --quiet "git+$url"
truesum=environment/bin/truesum
$truesum --version | grep -Fx "truesum $(git -C "$root" show HEAD:VERSION)"
$truesum run -- grep -qF "$($truesum path)" /proc/self/maps
$truesum check --host | grep -x 'check passed'
