# shellcheck shell=bash
# Training frameworks under a bare `truesum run --`, for tests/gpu/run. A run is skipped if its
# framework is not installed; requirements.txt has the versions. Ranks that share a GPU need NCCL
# 2.30 or later, given with --nccl.

: "${bundle:?}" "${nccl_dir?}"

# A run of all suites reaches each job twice, the first time through the suite `frameworks`.
declare -A trained=()

# Usage: run_job LABEL RANKS SCRIPT [ARGUMENT]...
# PyTorch finds its own NCCL by its RPATH, so only preloading puts another in its place. Waiting
# ranks must leave room on the GPU for a late rank's matrix kernels, hence the low block cap.
run_job() {
  [[ -z ${trained[$*]:-} ]] || return 0
  trained[$*]=true
  time_limit=300 without_mpirun run_command "$1" "$2" \
    "PYTHONPATH=$(python_package)${PYTHONPATH:+:$PYTHONPATH}" NCCL_MAX_CTAS=4 \
    "LD_PRELOAD=${nccl_dir:+$nccl_dir/libnccl.so.2}" python3 "tests/frameworks/$3" "${@:4}"
  sed --quiet 's/^report: //p' "${log:?}" | excerpt 20
}

# Usage: train FRAMEWORK SET_UP RANKS
train() { run_job "$1 $2" "$3" job.py "$@"; }

# Megatron refuses tensor parallelism with more than one hardware queue, before Blackwell.
suite_frameworks_megatron() {
  for n in $(rank_counts 3); do train megatron data_parallel "$n"; done
  for n in $(rank_counts 4); do
    if ((n % 2 == 0)); then CUDA_DEVICE_MAX_CONNECTIONS=1 train megatron tensor_parallel "$n"; fi
  done
}

suite_frameworks_torchtitan() {
  for n in $(rank_counts 4); do train torchtitan fsdp "$n"; done
}

suite_frameworks_torchtitan_weights() { run_job "torchtitan weights" 9 torchtitan_weights.py; }

suite_frameworks_deepspeed() {
  local stage
  for n in $(rank_counts 3); do
    for stage in 1 2 3; do train deepspeed "zero$stage" "$n"; done
  done
}

suite_frameworks_transformers() {
  for n in $(rank_counts 3); do train transformers ddp "$n"; done
  for n in $(rank_counts 4); do train transformers fsdp "$n"; done
}

suite_frameworks() {
  local framework
  for framework in megatron torchtitan{,_weights} deepspeed transformers; do
    "suite_frameworks_$framework"
  done
}
