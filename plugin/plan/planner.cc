#include "plugin/plan/planner.h"

#include <algorithm>

namespace truesum {
namespace {

// A link has a latency and a bandwidth. Only their product matters here, which is the number of
// bytes that a rank could have sent while it waited.
struct LinkModel {
  int64_t mail_bytes;  // For one shot of mail.
  int64_t flag_bytes;  // For one exchange of flags, which mail avoids at the cost of its resets.
  int64_t two_shot_bytes = 2 * flag_bytes;
};

constexpr int64_t kKiB = 1024;

constexpr int kWidestElementBytes = [] {
  int widest = 0;
  for (const TypeInfo& type : kTypes) widest = std::max(widest, type.element_bytes);
  return widest;
}();

// PCIe takes 2 us for mail and 4 us for flags too, but at 25 GB/s.
constexpr LinkModel kPcie = {50 * kKiB, 100 * kKiB};

LinkModel PeerLink(const TeamFacts& team) {
  if (team.most_ranks_on_a_gpu == 0) return {kKiB / 2, kKiB / 2};
  // These were measured. Ranks on one GPU divide one memory's bandwidth and one cache.
  if (team.most_ranks_on_a_gpu == team.ranks) {
    return {600 * kKiB, 4096 * kKiB / team.ranks, 5120 * kKiB / team.ranks};
  }
  if (team.over_pcie) return kPcie;
  return {600 * kKiB, 1200 * kKiB};  // NVLink takes 2 us for mail and 4 us for flags, at 300 GB/s.
}

int64_t Pick(int64_t setting, int64_t modelled, int64_t capacity) {
  return std::min(setting == kUnset ? modelled : setting, capacity);
}

// One shot sends (n-1)S where two shots send 2S(n-1)/n, and it saves one latency. Two ranks send
// the same either way, so the caller says how far one shot goes there.
int64_t OneShotBytes(int ranks, int64_t latency_bytes, int64_t at_two_ranks) {
  const int64_t surplus = int64_t{ranks - 1} * (ranks - 2);
  return surplus == 0 ? at_two_ranks : latency_bytes * ranks / surplus;
}

Thresholds Modelled(int ranks, const LinkModel& link) {
  return {OneShotBytes(ranks, link.mail_bytes, 2 * link.flag_bytes), 4 * link.flag_bytes,
          link.two_shot_bytes, link.flag_bytes};
}

// By default a call leaves three quarters of the GPU to the program, and to other teams whose
// kernels may be waiting too. Blocks wait for their counterparts on other ranks, so those of all
// ranks on one GPU must be resident together, whatever the settings say.
int ChooseBlocks(const TeamFacts& team) {
  if (team.most_ranks_on_a_gpu == 0) return 1;
  constexpr int kEnoughToFillALink = 32;
  const int64_t wanted = team.max_blocks != kUnset
                             ? team.max_blocks
                             : std::min(kEnoughToFillALink, team.multiprocessors / 4);
  const int resident = std::min(kMaxBlocks, team.multiprocessors / team.most_ranks_on_a_gpu);
  return static_cast<int>(
      std::max<int64_t>(1, std::min<int64_t>(LowerCap(wanted, team.block_limit), resident)));
}

Choice ChooseExact(const Plan& plan, const Call& call, int blocks, bool shared_buffers) {
  const Thresholds& limits = plan.thresholds;
  const auto bytes = static_cast<int64_t>(call.input_bytes());
  if (shared_buffers && bytes > limits.indirect)
    return {Algorithm::kDirect, blocks, Kernel::kDirect};
  // A call's own block cap can leave it fewer mailboxes than the thresholds count on.
  const int64_t slice_room = MailboxBytes(plan.layout) / plan.layout.blocks * blocks;
  const bool gathers = call.shape.gathers();
  if (bytes <= (gathers
                    ? std::min(limits.one_shot_all_reduce, slice_room)
                    : std::min(limits.one_shot_reduce_scatter, slice_room * call.shape.ranks))) {
    return {Algorithm::kOneShot, blocks, Kernel::kOneShot};
  }
  if (gathers && bytes <= std::min(limits.two_shot, slice_room * call.shape.ranks)) {
    return {Algorithm::kTwoShot, blocks, Kernel::kTwoShot};
  }
  return {Algorithm::kPipeline, blocks};
}

Choice ChooseAtomic(const Plan& plan, const Call& call, int blocks, bool shared_buffers) {
  if (!AddsAtomically(call.type, call.op)) {
    Choice choice = ChooseExact(plan, call, blocks, shared_buffers);
    choice.deposit = Deposit::kStoreAndClear;
    return choice;
  }
  const bool native = plan.route == Route::kPeerNativeAtomics;
  Choice choice = {native ? Algorithm::kAtomicNative : Algorithm::kAtomicCas, blocks,
                   Kernel::kPipeline, native ? Deposit::kNativeAtomic : Deposit::kCasAtomic};
  // Two ranks add once either way, and their all-reduce is faster if the owner does that itself.
  if (call.shape.ranks == 2 && call.shape.gathers()) choice.deposit = Deposit::kStore;
  return choice;
}

}  // namespace

void SetThresholds(const Thresholds& wanted, const SharedSettings& settings, Plan* plan) {
  const int64_t slice_bytes = MailboxBytes(plan->layout);
  const int64_t all_bytes = slice_bytes * plan->layout.ranks;
  plan->thresholds = {Pick(settings.one_shot_bytes, wanted.one_shot_all_reduce, slice_bytes),
                      Pick(settings.one_shot_bytes, wanted.one_shot_reduce_scatter, all_bytes),
                      Pick(settings.two_shot_bytes, wanted.two_shot, all_bytes),
                      Pick(settings.one_shot_bytes, wanted.indirect, all_bytes)};
}

Plan PlanPeerRoute(const TeamFacts& team) {
  const int ranks = team.ranks;
  const Topology topology = ranks == 1 ? Topology::kOneRank : Topology::kPeerMemory;
  Plan plan = {RouteOfSums(team.settings.mode, team.capability, topology).route,
               ChooseBlocks(team)};
  if (ranks == 1) return plan;
  plan.layout = team.most_ranks_on_a_gpu == 0
                    ? HostLayout(ranks)
                    : GpuLayout(ranks, plan.blocks, team.most_ranks_on_a_gpu > 1);
  SetThresholds(Modelled(ranks, PeerLink(team)), team.settings, &plan);
  return plan;
}

Plan PlanHostRoute(const TeamFacts& team) {
  constexpr int kEnoughToFillTheBus = 32;
  const bool gpu = team.most_ranks_on_a_gpu > 0;
  const int64_t step_bytes = std::min(team.settings.chunk_bytes, gpu ? 2048 * kKiB : 32 * kKiB);
  Plan plan = {RouteOfSums(team.settings.mode, team.capability, Topology::kHostMemory).route,
               std::min(ChooseBlocks(team), kEnoughToFillTheBus)};
  plan.layout = BoardLayout(team.ranks, plan.blocks, gpu, step_bytes);
  SetThresholds(Modelled(team.ranks, gpu ? kPcie : PeerLink(team)), team.settings, &plan);
  return plan;
}

Plan PlanNetworkRoute(const TeamFacts& team, bool frugal) {
  const bool shared_nodes = team.nodes > 1 && team.nodes < team.ranks;
  Plan plan = {RouteOfSums(team.settings.mode, Capability::kNoAtomics,
                           shared_nodes ? Topology::kSharedNodes : Topology::kNoPeerMemory)
                   .route,
               ChooseBlocks(team)};
  // The exact sum keeps two chunks in scratch. Node sums keep a node's addends (under two chunks,
  // if nodes are uneven), that node's sums in fp32, and all nodes' sums at their owner.
  const int64_t chunks_held = plan.route == Route::kNetworkExact ? 2 : 6;
  const int64_t scalar_bytes = team.ranks * int64_t{sizeof(float)};
  const int64_t budget = (frugal ? 2048 * kKiB : 2 * kMaxChunkBytes) - scalar_bytes;
  const int64_t chunk_bytes = std::min(team.settings.chunk_bytes, budget / chunks_held);
  const int64_t grain = kSliceAlignment * kWidestElementBytes;
  plan.slice_bytes = std::max<int64_t>(chunk_bytes / team.ranks / grain, 1) * grain;
  plan.scalars_offset = plan.slice_bytes * team.ranks * chunks_held;
  plan.scratch_bytes = plan.scalars_offset + scalar_bytes;
  constexpr int64_t kLatencyBytes = 250 * kKiB;  // 10 us at 25 GB/s.
  plan.thresholds.one_shot_all_reduce =
      Pick(team.settings.exchange_bytes, OneShotBytes(team.ranks, kLatencyBytes, plan.slice_bytes),
           plan.slice_bytes);
  return plan;
}

Choice Plan::Choose(const Call& call, bool shared_buffers) const {
  const int allowed = std::min(blocks, call.max_blocks);
  switch (route) {
    case Route::kPeerExact:
      return ChooseExact(*this, call, allowed, shared_buffers);
    case Route::kHostExact:
      return ChooseExact(*this, call, allowed, /*shared_buffers=*/false);
    case Route::kPeerNativeAtomics:
    case Route::kPeerCasAtomics:
      return ChooseAtomic(*this, call, allowed, shared_buffers);
    case Route::kNetworkExact: {
      const bool small = static_cast<int64_t>(call.input_bytes()) <= thresholds.one_shot_all_reduce;
      return {small && call.shape.gathers() ? Algorithm::kExchange : Algorithm::kChunked, allowed};
    }
    case Route::kNetworkFp32:
      return {Algorithm::kNodeSums, allowed};
    default:
      return {Algorithm::kCopy, allowed};
  }
}

}  // namespace truesum
