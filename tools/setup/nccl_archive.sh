# shellcheck shell=bash disable=SC2154  # install.sh sets $root and $cache.
# Fetches the pinned NCCL archive for Bazel's --distdir.

# Usage: pinned NAME
pinned() { sed -n "s/^NCCL_$1 = \"\(.*\)\"$/\1/p" "$root/third_party/nccl/pin.bzl"; }

# Usage: fetch_from_debian VERSION FILE
# Debian's source package holds the same bytes as NVIDIA's archive.
fetch_from_debian() (
  # shellcheck disable=SC2016  # apt expands the field.
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$') ||
    die "neither NVIDIA's archive nor a Debian mirror is in reach; see docs/bazel.md, Offline."
  mkdir "$2.apt"
  cd "$2.apt" || exit
  echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid contrib" >sources
  sources=(-o "Dir::Etc::SourceList=$PWD/sources" -o Dir::Etc::SourceParts=-)
  private_apt_get "${sources[@]}" update
  private_apt_get "${sources[@]}" source --tar-only --download-only "nvidia-nccl=$1-1" ||
    die "Debian has no source of NCCL $1; see docs/bazel.md, Offline."
  mv ./*.orig.tar.gz "$2"
  rm -rf "$2.apt"
)

# Usage: fetch_nccl_archive DIRECTORY
# Leaves a file named "offline" there if the archive's own address is out of reach.
fetch_nccl_archive() {
  local version file
  version=$(pinned VERSION)
  file=v$version.tar.gz
  if ! download "$(pinned URL_PREFIX)$file" "$1" 2>/dev/null; then
    touch "$1/offline"
    fetch_from_debian "$version" "$1/$file"
  fi
}

nccl_distdir() { echo "$cache/nccl-$(pinned VERSION)"; }
