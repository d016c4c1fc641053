#!/usr/bin/env bash
# Usage: offline_repositories.sh DIRECTORY
# Fills DIRECTORY with local copies of the repositories that Bazel would download, and a bazelrc
# that selects them.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/install.sh"
mkdir "$1/apt"
cd "$1/apt"

# An unrelated source may be out of reach. The download says so if a needed one is.
private_apt_get update || true
private_apt_get download bazel-rules-cc bazel-skylib
for package in *.deb; do dpkg-deb --extract "$package" .; done
cd ..
cp -rL apt/usr/share/bazel/rules/cc rules_cc
cp -rL apt/usr/share/bazel/tools/skylib bazel_skylib
rm -rf apt

# Only Bazel's own Java toolchain loads this file, and it builds nothing with it.
mkdir -p rules_python/python
touch rules_python/WORKSPACE rules_python/python/BUILD
for rule in py_binary py_library py_test; do
  printf 'def %s(**attrs):\n    native.%s(**attrs)\n' "$rule" "$rule"
done >rules_python/python/defs.bzl

for name in rules_cc bazel_skylib rules_python; do
  printf 'common --override_repository=%s=%q\n' "$name" "$PWD/$name"
done >bazelrc
