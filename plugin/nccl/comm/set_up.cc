#include "plugin/nccl/comm/set_up.h"

#include "plugin/base/environment.h"
#include "plugin/nccl/comm/warm_up.h"
#include "plugin/nccl/library/errors.h"
#include "plugin/nccl/network/network_route.h"

namespace truesum::nccl {
namespace {

bool IsMistake(const Status& reason) {
  return reason.code == TRUESUM_INVALID_SETTING || reason.code == TRUESUM_MISMATCH;
}

}  // namespace

// Loading kernels waits for all that are running. By a communicator's first sum, one of those may
// be waiting for a rank that waits for that sum. So truesum's kernels load when NCCL's do.
//
// The same goes for the stacks that NCCL's first send would enlarge. On a shared GPU, that can wait
// for a peer's kernel, which waits for this rank.
void PrepareGpu() {
  constexpr size_t kSendStackBytes = 2048;
  PrepareCurrentGpu(GlobalSettings().nccl.ranks_may_share_a_gpu != 0 ? kSendStackBytes : 0);
}

Status SetUp::CheckReady() {
  lifecycle_.AwaitIdle();
  if (lifecycle_.stopped()) return Stopped();
  const ncclResult_t state = lifecycle_.busy() ? ncclInProgress : StateOf(nccl_, handle_);
  if (state == ncclInProgress) {
    return InvalidArgument("the communicator's previous operation is still in progress");
  }
  TRUESUM_TRY(FromResult(nccl_, state, "the communicator has failed"));
  if (lifecycle_.state() == State::kSuspended)
    return WithResult(ncclInvalidUsage, "the communicator is suspended");
  return stage_ != Stage::kUnopened ? Status{} : lifecycle_.Exclusively([&] { return Open(); });
}

Status SetUp::Meet(const std::function<void(Rendezvous&)>& follow_parent) {
  Status status = lifecycle_.Exclusively([&]() -> Status {
    TRUESUM_TRY(Open());
    if (follow_parent) follow_parent(rendezvous_);
    return FindRanks();
  });
  static_cast<void>(team_.failure().Set(status));
  Withdraw();
  return status;
}

Status SetUp::Complete(const std::optional<Call>& first_sum) {
  TRUESUM_TRY(team_.status());
  return team_.failure().Set(lifecycle_.Exclusively([&] { return Connect(first_sum); }));
}

void SetUp::Withdraw() {
  const std::lock_guard lock(lifecycle_.mutex());
  rendezvous_.Withdraw();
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
  const bool needs_gpu = version.ok() && (shared.mode != Mode::kOff || shared.early_set_up);
  team_.Open(rank, size, ordinal, needs_gpu);
  if (team_.device_status().ok() && team_.device().facts().gpu) {
    const Device::Scope scope(team_.device(), true);
    PrepareGpu();
  }
  stage_ = Stage::kUnjoined;
  if (!version.ok()) {
    Decline(version, team_.settings().strict);
  } else if (!expects_rendezvous_) {
    if (size == 1 && shared.mode != Mode::kOff) return FindRanks();
    Decline(Unsupported("it did not see this communicator being created"), team_.settings().strict);
  }
  return {};
}

Status SetUp::FindRanks() {
  if (stage_ != Stage::kUnjoined) return {};
  Status obstacle;
  TRUESUM_TRY(rendezvous_.Hold(handle_, &obstacle));
  if (!obstacle.ok()) {
    Decline(obstacle, team_.settings().strict);
    return {};
  }
  TRUESUM_TRY(Join());
  if (team_.settings().shared.early_set_up && stage_ == Stage::kJoined) {
    const Shape scalar = {Collective::kAllReduce, team_.size(), 1};
    return Connect(
        Call{scalar, Type::kBf16, Op::kSum, nullptr, nullptr, team_.device().own_stream()});
  }
  return team_.membership().connects_at_creation() ? Connect(std::nullopt) : Status{};
}

Status SetUp::Join() {
  const Allgather& allgather = rendezvous_.bootstrap().allgather;
  const Membership& membership = team_.membership();
  const bool off = team_.settings().shared.mode == Mode::kOff;
  Status outcome;
  TRUESUM_TRY(team_.Join(allgather, off ? Unsupported("TRUESUM_MODE is off") : Status{}, &outcome));
  types_ = membership.everyones_types();
  // Ranks that all just watch refuse nothing, unless their settings differ.
  if (outcome.code == TRUESUM_MISMATCH || membership.anyone_computes())
    types_to_refuse_ = IsMistake(outcome) ? membership.anyones_types() : types_.load();
  if (outcome.ok()) {
    TRUESUM_TRY(OpenNodeRoute(team_, allgather, buffers_, &reason_));
    // The network route needs more memory than this one.
    if (reason_.code == kOutOfGpuMemory) outcome = reason_;
  }
  if (outcome.ok()) {
    stage_ = team_.size() == 1 ? Stage::kRouted : Stage::kJoined;
  } else {
    Decline(outcome, membership.strict());
  }
  return {};
}

Status SetUp::OpenNetwork() {
  Status obstacle;
  const bool shares = family_.shares_with_parent() || config_.split_shares || config_.shrink_shares;
  const Parent parent = {handle_, config_, shares ? family_.resources() : nullptr};
  TRUESUM_TRY(
      OpenNetworkRoute(nccl_, parent, team_, rendezvous_.bootstrap(), reason_.message, &obstacle));
  on_network_ = obstacle.ok();
  if (!obstacle.ok()) Decline(obstacle, team_.membership().strict());
  return {};
}

Status SetUp::Connect(const std::optional<Call>& first_sum) {
  if (stage_ != Stage::kJoined) return {};
  // Allocating can hold up the launches of ranks in this process, so all must have made theirs.
  const Allgather& allgather = rendezvous_.bootstrap().allgather;
  Status all_here;
  TRUESUM_TRY(Agree({}, team_.size(), allgather, &all_here));
  if (team_.has_executor()) {
    const Device::Scope scope(team_.device(), true);
    TRUESUM_TRY(team_.executor().Grow());
  } else {
    TRUESUM_TRY(OpenNetwork());
    if (!on_network_) return {};
  }
  TRUESUM_TRY(
      WarmNcclUp(nccl_, handle_, team_, allgather, first_sum, config_.encrypted, &warm_up_zeros_));
  stage_ = Stage::kRouted;
  return {};
}

void SetUp::Decline(const Status& reason, bool strict) {
  const bool mistake = IsMistake(reason);
  reason_ = reason;
  if (strict && !mistake) {
    reason_ = Unsupported("TRUESUM_STRICT forbids leaving sums to NCCL, but truesum cannot run: {}",
                          reason.message);
  }
  stage_ = mistake || strict ? Stage::kRefusing : Stage::kDeclined;
}

}  // namespace truesum::nccl
