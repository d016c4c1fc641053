# shellcheck shell=bash
# Inference engines under `truesum run`, for tests/gpu/run. A suite is skipped if its engine is not
# installed. Ranks that share a GPU need NCCL 2.30 or later, given with --nccl.

: "${nccl_dir?}" "${filter?}" "${logs?}"

# Usage: run_engine NAME [OPTION...]
# --filter chooses among the cases of NAME_job.py. Each server starts its own MPS.
run_engine() {
  time_limit=900 without_mps without_mpirun run_command "$1" 4 \
    "PYTHONPATH=$(python_package)${PYTHONPATH:+:$PYTHONPATH}" \
    "LD_PRELOAD=${nccl_dir:+$nccl_dir/libnccl.so.2}" \
    python3 "tests/engines/$1_job.py" "$logs/$1" --filter "${filter:-*}" "${@:2}"
  sed --quiet 's/^report: //p' "${log:?}" | excerpt 50
}

# TEST_VLLM gives vllm_job.py more options.
suite_vllm() {
  local options
  read -ra options <<<"${TEST_VLLM:-}"
  if ((${gpus:?} < 4)); then options+=(--one-gpu); fi
  run_engine vllm "${options[@]}"
}

suite_sglang() { run_engine sglang; }
