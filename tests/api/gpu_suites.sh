# shellcheck shell=bash
# The C API's suites for tests/gpu/run.

run_api_cases() { exclude='Host*' time_limit=60 run_gtest "$@"; }

suite_api() {
  for n in $(rank_counts 1 2 3 4 8); do
    cases='*-*/Huge.*' run_api_cases api "$n" tests/api/mpi_cases
  done
}

suite_api_huge() {
  for n in $(rank_counts 3); do
    cases='*/Huge.*' run_api_cases api_huge "$n" tests/api/mpi_cases
  done
}

suite_api_more_ranks() {
  for n in $(rank_counts 6 7 16); do
    cases='*/EveryRoute.*:*/ExactRoute.*:*/Types.*:*/Layers.*:*/Tiers.*' run_api_cases api_more_ranks "$n" tests/api/mpi_cases
  done
}

# Each thread's streams need hardware queues of their own, or a waiting kernel blocks its peer's.
suite_api_threads() {
  for n in $(rank_counts 3); do
    without_mps without_mpirun run_api_cases api_threads "$n" "TEST_THREADS=$n" \
      CUDA_DEVICE_MAX_CONNECTIONS=32 tests/api/thread_cases
  done
}

suite_api_processes() { without_mpirun run_api_cases api_processes 3 tests/api/process_cases; }

suite_memcheck() {
  local memcheck=("PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin" compute-sanitizer --tool memcheck
    --report-api-errors no --error-exitcode 1)
  for n in $(rank_counts 3); do
    cases='*.HandlesTails/*:*.HandlesAlign*:*.HandlesEveryMis*:*.MatchesTheOracle*:*/Layers.*/two_shot-*/default' exclude='Host*' \
      without_mps run_gtest memcheck "$n" "${memcheck[@]}" tests/api/mpi_cases
  done
  cases='*-*Scatter*:*EveryDivisor*' without_mpirun \
    run_api_cases memcheck_kernels 1 "${memcheck[@]}" tests/kernels/kernel_cases
}
