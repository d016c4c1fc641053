#!/usr/bin/env bash
# Usage: all_arm.sh [BAZEL_ARGUMENT]...
# Cross-builds for AArch64, and runs the host suites, the dlsym interposer and the wheel under qemu.
# qemu keeps this machine's memory ordering, so it cannot show a missing fence.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
source "$here/../../tools/setup/install.sh"
source "$root/tools/setup/toolchain.sh"
cd "$root"

if ! unshare --user --map-root-user --mount mount -t binfmt_misc none /proc/sys/fs/binfmt_misc; then
  echo "skipped: emulation needs user namespaces and Linux 6.7" && exit 77
fi

# Unpacks qemu and Debian's Arm libraries. The system's own packages stay as they are.
install_arm_root() (
  mkdir -p "$1/apt/archives/partial" && cd "$1/apt" && touch status
  private_apt_get update
  private_apt_get download qemu-user-static
  dpkg-deb --fsys-tarfile qemu-user-static*.deb | tar -xO ./usr/bin/qemu-aarch64-static >../qemu
  chmod +x ../qemu && rm qemu-user-static*.deb
  arm=(-o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::status=$PWD/status")
  private_apt_get "${arm[@]}" update
  private_apt_get "${arm[@]}" install -y --download-only --no-install-recommends libopenmpi3 python3
  private_apt_get "${arm[@]}" download libgmp-dev libmpfr-dev libopenmpi-dev
  for package in *.deb archives/*.deb; do dpkg-deb --extract "$package" ..; done
  cd .. && rm -r apt
  # The cross compiler's C++ library is newer than Debian's.
  rm usr/lib/aarch64-linux-gnu/libstdc++.so*
  cp -L "$arm_toolchain/lib/gcc/$arm_target"/*/libstdc++.so.6 usr/lib/aarch64-linux-gnu
)

export QEMU_LD_PREFIX=$cache/arm-root
install_locked install_arm_toolchain "$arm_toolchain"
install_once "$QEMU_LD_PREFIX" install_arm_root "$QEMU_LD_PREFIX"

tools/bazel test --config=aarch64 --repo_env=TRUESUM_ARM_ROOT="$QEMU_LD_PREFIX" --keep_going \
  --run_under="$here/emulate.sh" --test_env=QEMU_LD_PREFIX --test_timeout=1200 \
  --show_progress_rate_limit=60 "$@"
