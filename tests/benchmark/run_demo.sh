#!/usr/bin/env bash
# Runs the demo as a new user would, then makes a report of its results.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# The other tests have built this architecture already.
"$root/tools/demo" --archs 90 -e 512K --json demo.json | tee demo.txt
for text in '# all_reduce' '# reduce_scatter' misrounded 'Verified every element: OK'; do
  grep -q "$text" demo.txt
done
tail -n 11 demo.txt >table.txt
grep -Eq '^  results that are rounded wrongly +none +[1-5][0-9](\.[0-9])?%$' table.txt
[[ $(grep -Ec 'KiB from each rank .* truesum is [0-9.]+ times as fast$' table.txt) == 4 ]]
python3 "$root/tests/benchmark/report_test.py"
