# shellcheck shell=bash
# The operators' suites for tests/gpu/run.

suite_ops() { exclude='Host/*' without_mpirun run_gtest ops 1 tests/ops/ops_cases; }

suite_ops_memcheck() {
  cases='Gpu/Sorts.*:Gpu/IndexAdds.*:Gpu/Linears.*:Gpu/Accumulators.*:Gpu/PowerSums.*-*Seeded*' without_mpirun run_gtest ops_memcheck 1 \
    "PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin" compute-sanitizer --tool memcheck \
    --error-exitcode 1 tests/ops/ops_cases
}

suite_ops_pytorch() {
  time_limit=240 without_mpirun run_command "ops pytorch" 1 "PYTHONPATH=$(python_package)" \
    TEST_DEVICE=cuda python3 tests/ops/torch_test.py
}

suite_ops_layers() {
  time_limit=240 without_mpirun run_command "ops layers" 1 "PYTHONPATH=$(python_package)" \
    TEST_DEVICE=cuda python3 tests/ops/layers_test.py
}

# Waiting ranks must leave room on a shared GPU for a late rank's products, hence the block cap.
suite_ops_team() {
  time_limit=240 without_mpirun run_command "ops team" 4 "PYTHONPATH=$(python_package)" \
    TEST_DEVICE=cuda TRUESUM_MAX_BLOCKS=8 python3 -m truesum run -- python3 tests/ops/team_test.py
}
