# shellcheck shell=bash
# The operators' suites for tests/gpu/run.

: "${bundle:?}"

suite_ops() { exclude='Host/*' without_mpirun run_gtest ops 1 tests/ops/ops_cases; }

suite_ops_memcheck() {
  cases='Gpu/Sorts.*:Gpu/IndexAdds.*-*Seeded*' without_mpirun run_gtest ops_memcheck 1 \
    "PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin" compute-sanitizer --tool memcheck \
    --error-exitcode 1 tests/ops/ops_cases
}

suite_ops_pytorch() {
  mkdir -p python/truesum/lib
  ln -sf "$bundle/libtruesum_ops.so" python/truesum/lib
  time_limit=240 without_mpirun run_command "ops pytorch" 1 "PYTHONPATH=$bundle/python" \
    TEST_DEVICE=cuda python3 tests/ops/torch_test.py
}
