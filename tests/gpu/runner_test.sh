#!/usr/bin/env bash
# Tests the runner on a bundle of sample suites, with stand-ins for a GPU and for MPS.
# shellcheck disable=SC2016
set -euo pipefail

# The sample programs would otherwise write their own results as this test's.
unset XML_OUTPUT_FILE

top=$TEST_TMPDIR/bundle
mkdir -p "$top/tests/gpu" "$top/tests/sample" "$TEST_TMPDIR/bin"
cp tests/gpu/run tests/gpu/sample_cases "$top"
cp tests/gpu/runs.sh "$top/tests/gpu"
cp -rL python "$top"
cp tests/mpi_launch.sh "$top/tests"
cat >"$top/tests/sample/gpu_suites.sh" <<'END'
suite_cases() { for n in $(rank_counts 3); do run_gtest cases "$n" ./sample_cases; done; }
suite_commands() {
  time_limit=1 without_mpirun run_command hangs 2 sleep 60
  without_mpirun run_command skips 1 sh -c 'echo skipped: needs luck; exit 77'
  without_mpirun run_command passes 2 true
}
END
cat >"$TEST_TMPDIR/bin/nvidia-cuda-mps-control" <<'END'
#!/bin/sh
request=${1:-$(cat)}
echo "$request" >>"$CUDA_MPS_LOG_DIRECTORY/requests"
case $request in
  -d) sleep 20 & ;; # The daemon outlives its command.
  get_server_list) echo 7 ;;
  get_client_list*) printf '8\n9\n' ;;
esac
END
chmod +x "$TEST_TMPDIR/bin/nvidia-cuda-mps-control"
export PATH=$TEST_TMPDIR/bin:$PATH CUDA_VISIBLE_DEVICES=0
logs="$TEST_TMPDIR/the logs"

# Usage: run STATUS ARGUMENT...
run() {
  local status=0
  output=$("$top/run" --logs "$logs" "${@:2}" 2>&1) || status=$?
  output+=$'\n'"status $status"
  expect "*status $1"
}

expect() {
  # shellcheck disable=SC2053
  [[ $output == $1 ]] && return
  printf 'Expected %s in:\n%s\n' "$1" "$output"
  exit 1
}

run 1
expect '*FAIL cases np3*rank 2 failed*FAIL hangs np2*past its limit*'
expect '* 2 skipped: needs luck?2 passed, 2 failed, 2 skipped*'
output=$(xargs <"$logs/requests")
expect '-d get_server_list get_client_list 7 terminate_client 7 8 terminate_client 7 9 quit -d quit'

run 0 --ranks 1,2 --filter '*Passes' cases
expect '*2 passed, 0 failed, 0 skipped*'
run 1 --ranks 1 --filter Nothing cases
expect '*no test ran*'
run 1 --ranks 1 --filter '*Skips' cases
expect '*no test ran*'

run 0 --ranks 4 --exec -- 'WORDS=a  $(b)' printenv NCCL_MAX_CTAS WORDS CUDA_MPS_PIPE_DIRECTORY
expect '*32*a  $(b)*/mps*1 passed*'

CUDA_VISIBLE_DEVICES='' run 1
expect '* 2 skipped: needs a GPU?0 passed, 1 failed, 2 skipped*'

run 2 csaes
expect "*no suite 'csaes'; there are: cases commands*"
run 2 --ranks two
expect "*--ranks*'two'*"
run 2 --nccl "$TEST_TMPDIR"
expect '*no libnccl.so.2*'
