# shellcheck shell=bash
# NCCL programs with truesum preloaded, for tests/gpu/run. Ranks of one node that share a GPU need
# NCCL 2.30 or later, given with --nccl. For an older one, TEST_APART=1 makes NCCL alone see a node
# for each rank. The suites named *_installed ignore --nccl, and give each rank a node of its own.

: "${bundle:?}" "${nccl_dir?}"
preload=LD_PRELOAD=$bundle/libtruesum.so

# Usage: contract NODES [VAR=VALUE]...
# NODES has a letter for each rank's node.
contract() { run_gtest "nccl ${*%%=/*}" "${#1}" "TEST_NODES=$1" "${@:2}" "$preload" tests/nccl/contract; }

# The same without the cases that make communicators, which take most of the time.
short_contract() { exclude='Communicators.*:*FirstCall' contract "$@"; }

one_node() { printf "%$1s" | tr ' ' a; }

installed_path() { echo "LD_LIBRARY_PATH=${LD_LIBRARY_PATH/:${nccl_dir:-:}/}"; }

suite_nccl() {
  for n in $(rank_counts 2 3 4 8); do short_contract "$(one_node "$n")"; done
}

suite_nccl_communicators() {
  for n in $(rank_counts 4); do
    exclude='Reductions.*:Groups.*:Streams.Keep*:Streams.Re*' contract "$(one_node "$n")"
  done
}

suite_nccl_nodes() {
  local nodes
  for nodes in abc abcd aabb aaab aaaabbbb; do short_contract "$nodes"; done
  short_contract aa TRUESUM_ROUTE=network
}

suite_nccl_host_memory() {
  for n in $(rank_counts 3); do contract "$(one_node "$n")" TRUESUM_ROUTE=host; done
  cases='Types.*' contract aaaa NCCL_P2P_DISABLE=1
}

# One hardware queue is where kernels on different streams are likeliest to run in turn.
suite_nccl_one_queue() {
  exclude='Communicators.*:Reductions.*' contract aaa CUDA_DEVICE_MAX_CONNECTIONS=1
  short_contract aabb CUDA_DEVICE_MAX_CONNECTIONS=1
}

# With so few blocks, kernels run beside the transfers even on one GPU.
suite_nccl_few_blocks() {
  short_contract aaaabbbb NCCL_MAX_CTAS=4
  short_contract aaab NCCL_P2P_DISABLE=1
}

suite_nccl_short_sums() {
  local nodes
  for nodes in aa aaa aaaaaaaa aaaaaaaaa; do cases='ShortSums.*' contract "$nodes"; done
  cases='ShortSums.*' contract aaa NCCL_MAX_CTAS=2
  for nodes in aa aaaaa; do cases='ShortSums.*' contract "$nodes" TRUESUM_ROUTE=host; done
  scenarios "short sums" '*ShortSums*'
}

suite_nccl_overflow() { NCCL_MAX_CTAS=8 time_limit=240 scenarios overflow 'Overflow.*'; }

suite_nccl_sharing() { NCCL_MAX_CTAS=8 scenarios sharing 'Sharing.*'; }

suite_nccl_between_nodes() { time_limit=240 scenarios "between nodes" 'BetweenNodes.*'; }

suite_nccl_fp32() {
  short_contract aaab TRUESUM_MODE=fp32
  short_contract aaaabbbb TRUESUM_MODE=fp32
}

suite_nccl_types() {
  local nodes
  for nodes in a aa aaa aaaaaaaa aab; do cases='Types.*' contract "$nodes"; done
  cases='Types.*' contract aaab TRUESUM_MODE=fp32
  scenarios types 'Type*:ScaledOps.*'
}

suite_nccl_installed() { contract abc "$(installed_path)"; }

# Each rank sees only its own GPU, as device 0.
suite_nccl_visible_devices() {
  # shellcheck disable=SC2016
  exclude='Communicators.*:Groups.*:Streams.*' run_gtest "nccl visible devices" 2 "$preload" \
    bash -c 'CUDA_VISIBLE_DEVICES=$((OMPI_COMM_WORLD_RANK % $0)) exec "$1"' "${gpus:?}" \
    tests/nccl/contract
}

# Usage: scenarios LABEL PATTERNS [VAR=VALUE]...
# Every case starts its own ranks, which takes seconds.
scenarios() {
  without_mpirun run_gtest "nccl $1" 4 "${@:3}" "$preload:$bundle/tests/nccl/libfaults.so" \
    tests/nccl/scenarios "--gtest_filter=$2"
}

suite_nccl_failures() {
  scenarios interruptions '*EndsAWaitingCall*'
  scenarios "lost ranks" '*AfterAFailure*:*AbortIsNot*:*ALostRank*:*Forked*:*NcclsErrors*:*Left*:*SlowRank*:*ExitNeeds*'
  scenarios "set-up" '*.SetUp*' CUDA_DEVICE_MAX_CONNECTIONS=32
  scenarios disagreements '*Disagreement*:*NonBlockingInit*:*BadSetting*'
}

suite_nccl_rendezvous() { time_limit=240 scenarios rendezvous 'Rendezvous.*:Ids.*:Departures.*'; }

suite_nccl_parity() { time_limit=360 scenarios parity 'Parity.*' TRUESUM_TIMEOUT=8; }

# The same programs without truesum, which shows that they ask no more than NCCL gives.
suite_nccl_parity_plain() {
  time_limit=300 without_mpirun run_gtest "nccl parity plain" 4 tests/nccl/scenarios '--gtest_filter=Parity.*'
}

suite_nccl_set_up() { time_limit=240 scenarios "set-up" 'SetUp.*'; }

suite_nccl_settings() { scenarios settings 'NcclsSettings.*:Modes.MayBeSet*' CUDA_DEVICE_MAX_CONNECTIONS=32; }

suite_nccl_preloads() { without_mpirun run_command "nccl preloads" 1 tests/nccl/interpose/preloads_test.sh; }

# Streams of one process that share a hardware queue would wait for each other.
suite_nccl_threads() { scenarios threads '*Threads.*' CUDA_DEVICE_MAX_CONNECTIONS=32; }

suite_nccl_modes() {
  scenarios modes 'Modes.Atomic*:Audit.*:Summary.*:NcclsLog.*:Costs.*:Symbols.*'
}

# Usage: soak NODES CALLS [VAR=VALUE]...
soak() {
  run_gtest "nccl soak $*" "${#1}" "TEST_NODES=$1" "TEST_SOAK_CALLS=$2" "${@:3}" \
    "$preload" tests/nccl/soak
}

suite_nccl_soak() {
  for n in $(rank_counts 3); do soak "$(one_node "$n")" 1000000; done
  soak aaaaaaaa 200000
}

suite_nccl_soak_routes() {
  soak aaa 100000 TRUESUM_ROUTE=host
  soak aab 10000
  soak abc 10000
}

# Usage: client NODES [VAR=VALUE]... -- PROGRAM [ARGUMENT]...
# Waiting ranks, NCCL's as much as truesum's, must leave room on the GPU for a late rank's matrix
# kernels, hence the low block cap.
# A framework's own NCCL is found by its RPATH, so only preloading puts another in its place.
client() {
  local nodes=$1 settings=("PYTHONPATH=$(python_package)") folder
  while shift && [[ $1 != -- ]]; do settings+=("$1"); done
  folder=$(mktemp -d -p "${logs:?}")
  run_command "${FUNCNAME[1]#suite_} ${2%.py} $nodes" "${#nodes}" "TEST_NODES=$nodes" \
    "TEST_TMPDIR=$folder" "$preload${nccl_dir:+:$nccl_dir/libnccl.so.2}" OMP_NUM_THREADS=1 \
    NCCL_MAX_CTAS=4 XLA_PYTHON_CLIENT_PREALLOCATE=false "${settings[@]}" python3 "tests/clients/$2" "${@:3}"
}

suite_pytorch() { client aaaa -- torch_client.py; }

suite_pytorch_types() { client aaaa -- torch_training.py Training; }

suite_pytorch_nodes() {
  local nodes
  for nodes in abc abcd aabb aaab aaaabbbb; do client "$nodes" -- torch_client.py -k fsdp2; done
  client aaab TRUESUM_MODE=fp32 -- torch_client.py -k fsdp2
}

# Each run must end with the weights that the first has left in that file.
suite_pytorch_same_weights() {
  local nodes
  for nodes in aaaaaaaa aaaabbbb aabbccdd aaabbbbb; do
    client "$nodes" "TEST_WEIGHTS=$logs/weights" -- torch_training.py Nodes
    sed --quiet 's/.*report: //p' "${log:?}" | excerpt 8
  done
}

suite_pytorch_installed() { client abcd "$preload" "$(installed_path)" -- torch_client.py; }

suite_pytorch_audit() {
  local mode
  for mode in off audit; do client aa "TRUESUM_MODE=$mode" -- audit_cost.py "$logs/step-seconds"; done
}

suite_jax() { client aaa -- jax_client.py; }

suite_jax_installed() { client abc "$preload" "$(installed_path)" -- jax_client.py; }

suite_bindings() {
  client aaa "$preload" -- ctypes_client.py
  client aaa -- cupy_client.py
}
