#!/usr/bin/env bash
# Usage: offline_modules.sh DIRECTORY INSTALL_BASE
# Fills DIRECTORY with a local module for each one that Bazel 7 would take from its registry, and
# prints the options that select them, one to a line. INSTALL_BASE is from `bazel info`.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../../tools/setup/install.sh"
mkdir -p "$1/registry"
cd "$1"

cp -rL "$cache/offline-repositories/rules_cc" rules_cc
cp -rL "$2/platforms" platforms

# Bazel's own module depends on the others, but a C++ build reads nothing from them.
for name in rules_cc platforms apple_support buildozer protobuf rules_java rules_license \
  rules_proto rules_python zlib; do
  mkdir -p "$name"
  echo "module(name = \"$name\")" >"$name/MODULE.bazel"
  echo "--override_module=$name=$PWD/$name"
done
cat >>platforms/MODULE.bazel <<'EOF'
use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")
EOF
echo 'bazel_dep(name = "platforms")' >>rules_cc/MODULE.bazel
echo "--registry=file://$PWD/registry"
