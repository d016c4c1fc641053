#include "plugin/nccl/comm/set_up.h"

#include "plugin/nccl/library/errors.h"
#include "plugin/nccl/library/variables.h"
#include "plugin/nccl/network/network_route.h"

namespace truesum::nccl {

// Loading kernels waits for all that are running. By a communicator's first sum, one of those may
// be waiting for a rank that waits for that sum. So truesum's kernels load when NCCL's do.
//
// The same goes for the stacks that NCCL's first send would enlarge. On a shared GPU, that can wait
// for a peer's kernel, which waits for this rank.
void PrepareGpu() {
  constexpr size_t kSendStackBytes = 2048;
  PrepareCurrentGpu(GlobalNcclVariables().ranks_may_share_a_gpu != 0 ? kSendStackBytes : 0);
}

void SetUp::Listen(uint64_t key, int slot, int slots) {
  // A rank that cannot listen is not found by the others, so all of them set up later.
  if (Catching([&] { return team_.mesh().Listen(key, slot); }).ok()) slots_ = slots;
}

Status SetUp::Open() {
  if (stage_ != Stage::kUnopened) return {};
  int rank = 0;
  int size = 0;
  int ordinal = 0;
  TRUESUM_TRY(FromResult(nccl_, nccl_.ncclCommUserRank(handle_, &rank), "ncclCommUserRank"));
  TRUESUM_TRY(FromResult(nccl_, nccl_.ncclCommCount(handle_, &size), "ncclCommCount"));
  TRUESUM_TRY(FromResult(nccl_, nccl_.ncclCommCuDevice(handle_, &ordinal), "ncclCommCuDevice"));
  // NCCL requires one version on all ranks, so they need not talk to agree on this.
  const Status version = CheckVersion(nccl_);
  const SharedSettings& shared = team_.settings().shared;
  const bool needs_gpu = version.ok() && (shared.mode != Mode::kOff || shared.check_calls);
  team_.Open(rank, size, ordinal, needs_gpu);
  if (team_.device_status().ok() && team_.device().facts().gpu) {
    const Device::Scope scope(team_.device(), true);
    PrepareGpu();
  }
  stage_ = Stage::kUnjoined;
  if (!version.ok()) Decline(version, team_.settings().strict);
  return {};
}

Status SetUp::Meet() {
  Status obstacle = {TRUESUM_UNSUPPORTED, "unmet"};
  Status status = Open();
  Mesh& mesh = team_.mesh();
  if (status.ok() && team_.size() <= kMaxPeerRanks)
    status = mesh.Connect(team_.rank(), team_.size(), slots_, &obstacle);
  if (status.ok() && obstacle.ok()) status = Join(mesh.AsAllgather(), Growth::kAtFirstCall);
  return status.ok() && team_.settings().shared.early_set_up ? Complete() : status;
}

Status SetUp::Join(const Allgather& allgather, Growth growth) {
  Status outcome;
  TRUESUM_TRY(team_.Join(allgather, {}, &outcome));
  // Ranks that all just watch refuse nothing, unless their settings differ.
  if (outcome.code == TRUESUM_MISMATCH || team_.membership().anyone_computes())
    types_to_refuse_ = team_.membership().anyones_types(team_.rank());
  if (outcome.ok()) {
    TRUESUM_TRY(OpenNodeRoute(team_, allgather, buffers_, growth, &reason_));
    // The network route needs more memory than this one.
    if (reason_.code == kOutOfGpuMemory) outcome = reason_;
  }
  if (outcome.ok()) {
    stage_ = reason_.ok() ? Stage::kRouted : Stage::kJoined;
  } else {
    Decline(outcome, team_.membership().strict());
  }
  return {};
}

Status SetUp::Complete() {
  if (stage_ == Stage::kUnjoined) TRUESUM_TRY(Join(gather_.AsAllgather(), Growth::kAtOnce));
  if (stage_ != Stage::kJoined) return {};
  Status obstacle;
  const Parent parent = {handle_,          config_.split_shares,
                         config_.max_ctas, config_.graph_mixing,
                         config_.net_name, config_.traffic_class};
  TRUESUM_TRY(
      OpenNetworkRoute(nccl_, parent, team_, gather_.AsAllgather(), reason_.message, &obstacle));
  if (!obstacle.ok()) {
    Decline(obstacle, team_.membership().strict());
    return {};
  }
  stage_ = Stage::kRouted;
  on_network_ = true;
  return {};
}

void SetUp::Decline(const Status& reason, bool strict) {
  const bool mistake = reason.code == TRUESUM_INVALID_SETTING || reason.code == TRUESUM_MISMATCH;
  reason_ = reason;
  if (strict && !mistake) {
    reason_ = {
        TRUESUM_UNSUPPORTED,
        "TRUESUM_STRICT forbids leaving sums to NCCL, but truesum cannot run: " + reason.message};
  }
  stage_ = mistake || strict ? Stage::kRefusing : Stage::kDeclined;
}

}  // namespace truesum::nccl
