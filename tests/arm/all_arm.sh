#!/usr/bin/env bash
# Usage: all_arm.sh [TEST_TARGET]...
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

# Left out are the cases that need 8 GiB a rank or measure time, and those that load the library into
# this machine's own programs.
suites=(//tests/{api,kernels,nccl,ops,plugin,support}/... //tests/benchmark:parts_test
  -//tests/api:huge_test_np2 -//tests/nccl:{costs_test_np1,guest_test})
(($# == 0)) || suites=("$@")
tools/bazel test --config=aarch64 --repo_env=TRUESUM_ARM_ROOT="$QEMU_LD_PREFIX" --keep_going \
  --run_under="$here/emulate.sh" --test_env=QEMU_LD_PREFIX --test_timeout=1200 --build_tests_only \
  --test_summary=terse --show_progress_rate_limit=60 -- "${suites[@]}"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"$root/tools/package" --cpu aarch64 --archs 90 --output .
tar --extract --file truesum-*-linux-aarch64.tar.gz
readelf --file-header truesum-*/lib/libtruesum_ops.so | grep 'Machine: *AArch64'

auditwheel=$(locked auditwheel)
install_locked make_venv "$auditwheel"
"$auditwheel/bin/auditwheel" show truesum-*-manylinux_2_28_aarch64.whl | tr '\n' ' ' |
  grep -Eo 'following platform tag: +"manylinux_2_(1[7-9]|2[0-8])_aarch64"'
"$auditwheel/bin/pip" install --quiet --no-index --platform manylinux_2_28_aarch64 --target site \
  --only-binary :all: truesum-*.whl
PYTHONPATH=site "$here/emulate.sh" "$QEMU_LD_PREFIX/usr/bin/python3" -m truesum check --host |
  grep -x 'check passed'
