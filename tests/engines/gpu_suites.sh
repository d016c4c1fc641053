# shellcheck shell=bash
# Inference engines under `truesum run`, for tests/gpu/run. A suite is skipped if its engine is not
# installed. Ranks that share a GPU need NCCL 2.30 or later, given with --nccl.

: "${nccl_dir?}" "${filter?}" "${logs?}"

# --filter chooses among the cases of vllm_job.py, and TEST_VLLM gives it more options. Each server
# starts its own MPS.
suite_vllm() {
  local options
  read -ra options <<<"${TEST_VLLM:-}"
  if ((${gpus:?} < 4)); then options+=(--one-gpu); fi
  time_limit=900 without_mps without_mpirun run_command vllm 4 \
    "PYTHONPATH=$(python_package)${PYTHONPATH:+:$PYTHONPATH}" \
    "LD_PRELOAD=${nccl_dir:+$nccl_dir/libnccl.so.2}" \
    python3 tests/engines/vllm_job.py "$logs/vllm" --filter "${filter:-*}" "${options[@]}"
  sed --quiet 's/^report: //p' "${log:?}" | excerpt 50
}
