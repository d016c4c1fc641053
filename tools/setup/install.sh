# shellcheck shell=bash
# Installs from the system's packages and from PyPI. All but the former goes under $cache.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/truesum
mkdir -p "$cache"

say() { printf 'truesum: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

# Usage: as_root COMMAND...
as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    command -v sudo >/dev/null || die "sudo is missing. As root, run: $*"
    sudo "$@"
  fi
}

# Usage: apt_get ARGUMENT...
# Scripts that run side by side take turns, as apt would refuse the second.
apt_get() {
  as_root env DEBIAN_FRONTEND=noninteractive flock --close "$cache" apt-get "$@" >&2
}

# An unrelated source may be out of reach. The install says so if a needed one is.
update_package_lists() { apt_get update -qq || true; }

# Usage: is_packaged PACKAGE
is_packaged() {
  update_package_lists
  [[ -n $(apt-cache madison "$1") ]]
}

# Usage: need_packages PACKAGE...
need_packages() {
  command -v dpkg-query >/dev/null ||
    die "set-up needs Debian or Ubuntu. Elsewhere, install what docs/bazel.md lists and run bazel."
  local installed package missing=()
  installed=$(dpkg-query --show --showformat='${db:Status-Status}:${Package} ' "$@" 2>/dev/null) ||
    true
  for package in "$@"; do
    [[ " $installed" == *" installed:$package "* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  say "installing ${missing[*]}"
  update_package_lists
  apt_get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
}

# Usage: install_once DIRECTORY COMMAND...
# Runs COMMAND to fill DIRECTORY, unless a run has finished before. Safe from several shells.
install_once() {
  local directory=$1
  shift
  [[ ! -e $directory/.complete ]] || return 0
  (
    flock 9
    [[ ! -e $directory/.complete ]] || exit 0
    say "installing $directory"
    rm -rf "$directory"
    mkdir -p "$directory"
    "$@" >&2
    touch "$directory/.complete"
  ) 9>"$directory.lock"
}

# Usage: download URL DIRECTORY
download() {
  curl --fail --silent --show-error --location --connect-timeout 10 --output "$2/.$$" "$1" &&
    mv "$2/.$$" "$2/${1##*/}"
}

# Usage: make_venv DIRECTORY PIP_ARGUMENT...
make_venv() {
  need_packages ca-certificates python3 python3-venv
  /usr/bin/python3 -m venv "$1"
  "$1/bin/pip" install --quiet "${@:2}"
}

# Usage: install_conda_packages DIRECTORY SPECIFICATION...
install_conda_packages() {
  local client=$cache/conda-client
  install_once "$client" make_venv "$client" 'py-rattler>=0.15,<1'
  "$client/bin/python" "$root/tools/setup/conda_install.py" "$@"
}
