# shellcheck shell=bash
# Order-free gradients, for tests/gpu/run. Ranks that share a GPU need NCCL 2.30 or later, given
# with --nccl.

: "${bundle:?}" "${nccl_dir?}" "${logs?}"

# Usage: run_training LABEL RANKS [VAR=VALUE]... COMMAND...
# Waiting ranks must leave room on a shared GPU for a late rank's products, hence the block cap.
run_training() {
  without_mpirun run_command "training $1" "$2" TEST_DEVICE=cuda NCCL_MAX_CTAS=4 \
    "PYTHONPATH=$(python_package):$bundle/tests/ops:$bundle/tools/benchmark" \
    "LD_PRELOAD=${nccl_dir:+$nccl_dir/libnccl.so.2}" "${@:3}"
  sed --quiet 's/^report: //p' "${log:?}" | excerpt 30
}

suite_training() { time_limit=300 run_training tests 4 python3 tests/training/training_test.py; }

suite_training_nodes() {
  time_limit=300 run_training "on two nodes, preloaded" 4 TEST_RANKS_A_NODE=2 \
    python3 -m truesum run -- python3 tests/training/training_test.py \
    Weights.test_are_the_same_in_every_set_up Clipping.test_has_the_same_bits_in_any_sharding
}

suite_training_example() { time_limit=180 run_training example 3 tests/training/example.sh python3 1 3; }

suite_training_llama() { time_limit=540 run_training llama 13 python3 tests/training/llama_job.py; }

# Speed is not judged here. With 4 blocks, both sides would mostly wait for NCCL.
suite_training_speed() {
  local ranks
  for ranks in $(rank_counts 1 3); do
    time_limit=240 run_training speed "$ranks" NCCL_MAX_CTAS=16 python3 -m torch.distributed.run \
      --nproc-per-node="$ranks" --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 \
      --local-addr=127.0.0.1 tools/benchmark/training.py --json "$logs/training.json"
  done
}
