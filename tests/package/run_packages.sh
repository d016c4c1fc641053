#!/usr/bin/env bash
# Usage: run_packages.sh [OPTION of tools/package]...
# Builds the wheel and the archive, and uses each outside the checkout.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
source "$here/../../tools/setup/install.sh"
source "$root/tools/setup/toolchain.sh"
archs=${STAGE_ARCHS:-75,80,90,100,120}
if [[ " $* " =~ \ --archs[=\ ]([0-9,]+) ]]; then archs=${BASH_REMATCH[1]}; fi
need_packages cmake make pkgconf
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
version=$(<"$root/VERSION")

"$root/tools/package" --output "my packages" "$@"

make_venv "$scratch/my environment" --no-index "my packages"/*.whl
TRUESUM=$scratch/my\ environment/bin/truesum "my environment/bin/python" "$here/command_test.py"
"my environment/bin/python" "$here/parts_test.py"

auditwheel=$(locked auditwheel) cuobjdump=$(locked cuobjdump)
install_locked make_venv "$auditwheel"
install_locked install_conda_packages "$cuobjdump"
PATH=$auditwheel/bin:$cuobjdump/bin:$PATH WHEEL=$(echo "my packages"/*.whl) \
  SYSROOT=$toolchain/$toolchain_target/sysroot ARCHS=$archs \
  "my environment/bin/python" "$here/portability_test.py"

tar --extract --file "my packages"/*.tar.gz
prefix=$scratch/truesum-$version
grep -q 'Apache License' "$prefix/LICENSE"
for library in cli11 cutlass fmt json; do grep -q Copyright "$prefix/licenses/$library.txt"; done

export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
[[ $(pkgconf --modversion truesum) == "$version" ]]
read -ra flags < <(pkgconf --cflags --libs truesum)
cc -std=c99 -Wall -Wextra -Werror "$here/consumer/reduce.c" "${flags[@]}" -o reduce
LD_LIBRARY_PATH=$prefix/lib ./reduce | grep -Fx "$version"

cmake -S "$here/consumer" -B build -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
cmake --build build >/dev/null
build/reduce | grep -Fx "$version"
build/add
build/sort
[[ $(pkgconf --libs-only-l truesum-ops) == -ltruesum_ops* ]]
