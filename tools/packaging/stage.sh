#!/usr/bin/env bash
# Usage: stage.sh DIRECTORY [BAZEL_OPTION]...
# Builds the native files, and lays them out as the archive and the wheel hold them. They are for
# all GPU architectures, unless the tests name fewer in STAGE_ARCHS.
set -euo pipefail
prefix=$(realpath "$1")
shift
cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../.."
source tools/setup/install.sh
source tools/setup/toolchain.sh

bazel=(tools/bazel)
set -- --config=all_archs ${STAGE_ARCHS:+"--//third_party/cuda:archs=$STAGE_ARCHS"} "$@"
if [[ -n ${WHEEL_PYTHON:-} ]]; then
  # pip builds in a clone that it deletes, so leave no server and no output tree behind. The disk
  # cache still saves all that was compiled before.
  scratch=$(mktemp -d)
  bazel+=(--output_base="$scratch/base" --max_idle_secs=60)
  trap '"${bazel[@]}" shutdown || true; chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
  set -- --experimental_convenience_symlinks=ignore "$@"
fi
"${bazel[@]}" build --show_result=0 --show_progress_rate_limit=10 "$@" \
  //:libtruesum.so //:libtruesum_ops.so //command:truesum_rank >&2
built=$("${bazel[@]}" info "$@" bazel-bin)

strip=(--strip)
if has_config aarch64 "$@"; then
  strip+=(--strip-program="$arm_toolchain/bin/$arm_target-strip")
fi
install -D "${strip[@]}" -t "$prefix/lib" "$built"/libtruesum{,_ops}.so
install -D "${strip[@]}" -t "$prefix/libexec" "$built/command/truesum_rank"
install -D -m 644 -t "$prefix/include" plugin/truesum{,_ops}.h
install -D -m 644 -t "$prefix/include/truesum" kernels/truesum/*.h
external=$("${bazel[@]}" info "$@" output_base)/external
for library in cli11 cutlass fmt json; do
  install -D -m 644 "$external/truesum_$library"/info/licenses/LICENSE* "$prefix/licenses/$library.txt"
done

mkdir -p "$prefix/lib/pkgconfig" "$prefix/lib/cmake/truesum"
for file in pkgconfig/truesum{,-ops}.pc cmake/truesum/truesum-config{,-version}.cmake; do
  sed "s/@VERSION@/$(<VERSION)/" "tools/packaging/${file##*/}.in" >"$prefix/lib/$file"
done
