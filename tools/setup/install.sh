# shellcheck shell=bash
# Installs from the system's packages, and from conda-forge and PyPI into $cache. While pip builds
# the wheel, WHEEL_PYTHON names its interpreter, and the system is left as it is.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/truesum
mkdir -p "$cache"

say() { printf 'truesum: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

# Usage: has_config NAME BAZEL_ARGUMENT...
has_config() { [[ " ${*:2} " =~ \ --config[=\ ]$1\  ]]; }

# Usage: apt_get ARGUMENT...
# Scripts that run side by side take turns, as apt would refuse the second.
apt_get() {
  local apt=(env DEBIAN_FRONTEND=noninteractive flock --close "$cache" apt-get "$@")
  ((EUID == 0)) || command -v sudo >/dev/null || die "sudo is missing. As root, run: apt-get $*"
  if ((EUID == 0)); then "${apt[@]}"; else sudo "${apt[@]}"; fi >&2
}

# Usage: private_apt_get ARGUMENT...
# Keeps its lists and its downloads in the working directory, so it needs no root.
private_apt_get() {
  mkdir -p lists/partial
  apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" \
    -o "APT::Sandbox::User=$(id -un)" "$@"
}

# Usage: need_packages PACKAGE...
need_packages() {
  [[ -z ${WHEEL_PYTHON:-} ]] || return 0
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
  # An unrelated source may be out of reach. The install says so if a needed one is.
  apt_get update -qq || true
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
  "${WHEEL_PYTHON:-/usr/bin/python3}" -m venv "$1"
  "$1/bin/pip" install --quiet "${@:2}"
}

# Usage: locked NAME
# Prints the directory that toolchain.lock gives to a set of packages.
locked() { echo "$cache/$(grep -om1 "^$1-[^ ]*" "$root/tools/setup/toolchain.lock")"; }

# Usage: install_locked INSTALLER DIRECTORY
install_locked() {
  local packages
  mapfile -t packages < <(sed -n "s/^${2##*/} //p" "$root/tools/setup/toolchain.lock")
  install_once "$2" "$1" "$2" "${packages[@]}"
}

rattler=$(locked rattler)

# Usage: install_conda_packages DIRECTORY SPECIFICATION...
install_conda_packages() {
  install_locked make_venv "$rattler"
  "$rattler/bin/python" "$root/tools/setup/conda_install.py" "$@"
}
