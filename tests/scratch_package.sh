# shellcheck shell=bash
# Enters a scratch folder, on PYTHONPATH, that holds the Python package with its libraries. The
# folder goes when the script that sources this ends.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cd "${root:?}" || exit
tools/bazel build --noshow_progress --show_result=0 //:libtruesum{,_ops}.so
cp -r python/truesum "$scratch"
install -D -t "$scratch/truesum/lib" "$(tools/bazel info bazel-bin)"/libtruesum{,_ops}.so

cd "$scratch" || exit
export PYTHONPATH=$scratch TMPDIR=$scratch
