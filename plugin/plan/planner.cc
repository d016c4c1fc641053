#include "plugin/plan/planner.h"

#include <algorithm>

#include "plugin/plan/layer.h"

namespace truesum {
namespace {

// A link has a latency and a bandwidth. Only their product matters here, which is the number of
// bytes that a rank could have sent while it waited.
struct LinkModel {
  int64_t lamport_bytes;  // For one shot through Lamport buffers.
  int64_t flag_bytes;     // For one exchange of flags, which those avoid at the cost of resets.
  int64_t fence_bytes;    // For the fence alone. It is 0 where reads cost more than writes do.
  int64_t two_shot_bytes = 2 * flag_bytes;
  int64_t indirect_write_bytes = flag_bytes;
  int64_t indirect_read_bytes = flag_bytes;
  int64_t scatter_bytes = 4 * flag_bytes;
};

constexpr int64_t kKiB = 1024;

// PCIe takes 2 us for a shot and 4 us for flags, at 25 GB/s, which a GPU's ranks share.
LinkModel Pcie(const TeamFacts& team) {
  return {50 * kKiB / team.most_ranks_on_a_gpu, 100 * kKiB / team.most_ranks_on_a_gpu, 0};
}

LinkModel PeerLink(const TeamFacts& team) {
  if (team.most_ranks_on_a_gpu == 0) return {kKiB / 2, kKiB / 2, 2 * kKiB};
  // These were measured. Ranks on one GPU divide one memory's bandwidth and one cache.
  if (team.most_ranks_on_a_gpu == team.ranks) {
    const int64_t share = 1024 * kKiB / team.ranks;
    const int64_t reads = std::max(384 * kKiB, 3 * share / 2);
    return {350 * kKiB, 4 * share, 1536 * kKiB, 5 * share, 3 * share, reads, 8 * share};
  }
  if (team.over_pcie) return Pcie(team);
  // NVLink takes 1 us for a shot, 4 us for flags and 2 us for a fence, at 300 GB/s.
  return {300 * kKiB, 1200 * kKiB, 600 * kKiB};
}

// It takes so many blocks to fill any link but PCIe.
constexpr int kBlocksOfALink = 8;

bool FillsTheLink(int blocks, const TeamFacts& team) {
  return team.most_ranks_on_a_gpu == 0 || team.over_pcie || blocks >= kBlocksOfALink;
}

// Fewer blocks send less while they wait.
LinkModel PeerLinkFor(int blocks, const TeamFacts& team) {
  LinkModel link = PeerLink(team);
  if (FillsTheLink(blocks, team)) return link;
  for (int64_t* bytes :
       {&link.lamport_bytes, &link.flag_bytes, &link.fence_bytes, &link.two_shot_bytes,
        &link.indirect_write_bytes, &link.indirect_read_bytes, &link.scatter_bytes})
    *bytes = *bytes * blocks / kBlocksOfALink;
  return link;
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
  // Two ranks that read all use their link no more, but their memory half as much again. That pays
  // only while the fence is a noticeable part of the call.
  return {OneShotBytes(ranks, link.lamport_bytes, 2 * link.flag_bytes),
          link.scatter_bytes,
          link.two_shot_bytes,
          link.indirect_write_bytes,
          link.indirect_read_bytes,
          OneShotBytes(ranks, link.fence_bytes, 8 * link.fence_bytes)};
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

void ShrinkToStaging(const TeamFacts& team, Plan* plan) {
  if (team.staging_bytes == 0) return;
  const bool elsewhere = team.staging_elsewhere && !plan->layout.in_host_memory;
  plan->layout = NodeLayout(team.ranks, plan->blocks, team.most_ranks_on_a_gpu > 0,
                            plan->layout.in_host_memory, elsewhere ? 0 : team.staging_bytes);
}

// Returns the largest number from 1 to `most` that `fits`, or else 1.
template <class Fits>
int64_t Largest(int64_t most, Fits fits) {
  int64_t least = 1;
  while (least < most) {
    const int64_t middle = (least + most + 1) / 2;
    if (fits(middle)) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

// Sizes the parts for bf16 in rows of one kind. Short rows of any other kind fit too.
NetworkScratch SizedFor(NetworkScratch scratch, RowKind kind, int64_t vectors) {
  const bool addends = kind == RowKind::kAddends;
  const RowLayout row = scratch.RowOf(kind, Type::kBf16, vectors);
  const int64_t usual = row.bytes();
  const int64_t shortest = scratch.RowOf(RowKind::kNodeSums, Type::kFp8E4m3, 1).bytes();
  scratch.slice_vectors = vectors;
  scratch.outgoing_bytes = std::max(usual * (addends ? scratch.addend_rows : scratch.clients),
                                    shortest * scratch.addend_rows);
  scratch.incoming_bytes =
      std::max(usual * (addends ? scratch.ranks : scratch.nodes), shortest * scratch.ranks);
  scratch.sums_bytes = vectors * int64_t{sizeof(Vector)} * scratch.clients;
  if (kind == RowKind::kCoded) scratch.overflow_bytes = scratch.OverflowBytes(row);
  if (scratch.largest_node > 1)
    scratch.staging_bytes = vectors * int64_t{sizeof(Vector)} * scratch.addend_rows;
  return scratch;
}

Choice ChooseOnNetwork(const Plan& plan, const Call& call, int blocks) {
  if (plan.route == Route::kNetworkFp32) return {Algorithm::kNodeSums, blocks};
  const Shape& shape = call.shape;
  if (shape.gathers() &&
      static_cast<int64_t>(call.input_bytes()) <= plan.thresholds.one_shot_all_reduce) {
    return {Algorithm::kExchange, blocks};
  }
  return {plan.network.overflow_bytes > 0 ? Algorithm::kCompact : Algorithm::kChunked, blocks};
}

Choice ChooseExact(const Plan& plan, const Call& call, int blocks, bool shared_buffers) {
  const Thresholds& limits = plan.thresholds;
  const auto bytes = static_cast<int64_t>(call.input_bytes());
  const bool gathers = call.shape.gathers();
  if (call.is_layer()) {
    if (const auto choice = ChooseLayerShots(plan, call, blocks)) return *choice;
    const bool through_host_shots = plan.layout.in_host_memory && !call.scaled() &&
                                    call.addends * call.shape.ranks <= kMaxPeerRanks;
    if (call.addends > 1 && !through_host_shots) return {Algorithm::kPipeline, blocks};
  } else if (shared_buffers) {
    const bool reads_all = gathers && bytes <= limits.read_all && !call.Overlaps();
    if (bytes > (gathers && !reads_all ? limits.indirect_writes : limits.indirect_reads))
      return {Algorithm::kDirect, blocks, Kernel::kDirect, PushMode::kStore, reads_all};
  }
  // A call's own block cap can leave it fewer Lamport buffers than the thresholds count on.
  const int64_t slice_room =
      LamportTileRoom(plan.layout, call.addends) * call.addends * blocks * kVectorBytes;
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
  if (!AddsAtomically(call.type, call.op) || call.is_layer()) {
    Choice choice = ChooseExact(plan, call, blocks, shared_buffers);
    choice.push = PushMode::kStoreAndClear;
    return choice;
  }
  const bool native = plan.route == Route::kPeerNativeAtomics;
  Choice choice = {native ? Algorithm::kAtomicNative : Algorithm::kAtomicCas, blocks,
                   Kernel::kPipeline, native ? PushMode::kNativeAtomic : PushMode::kCasAtomic};
  // Two ranks add once either way, and their all-reduce is faster if the owner does that itself.
  if (call.shape.ranks == 2 && call.shape.gathers()) choice.push = PushMode::kStore;
  return choice;
}

}  // namespace

void SetThresholds(const Thresholds& wanted, const SharedSettings& settings, Plan* plan) {
  const int64_t slice_bytes = LamportBytes(plan->layout);
  const int64_t all_bytes = slice_bytes * plan->layout.ranks;
  plan->thresholds = {Pick(settings.one_shot_bytes, wanted.one_shot_all_reduce, slice_bytes),
                      Pick(settings.one_shot_bytes, wanted.one_shot_reduce_scatter, all_bytes),
                      Pick(settings.two_shot_bytes, wanted.two_shot, all_bytes),
                      Pick(settings.one_shot_bytes, wanted.indirect_writes, all_bytes),
                      Pick(settings.one_shot_bytes, wanted.indirect_reads, all_bytes),
                      wanted.read_all};
}

Plan PlanPeerRoute(const TeamFacts& team) {
  const int ranks = team.ranks;
  const Topology topology = ranks == 1 ? Topology::kOneRank : Topology::kPeerMemory;
  Plan plan = {RouteOfSums(team.settings.mode, team.capability, topology).route,
               ChooseBlocks(team)};
  if (ranks == 1) return plan;
  // All GPUs with clusters take 8 blocks in one, except for small ones and small parts of one.
  if (team.clusters) plan.cluster_blocks = std::clamp(team.multiprocessors / 4, 1, 8);
  plan.ranks_on_a_gpu = team.most_ranks_on_a_gpu;
  // Where no link is the limit, the root is quicker if it shares the work.
  plan.spares_root =
      ranks == 2 || (FillsTheLink(plan.blocks, team) && team.most_ranks_on_a_gpu < ranks);
  plan.layout = team.most_ranks_on_a_gpu == 0
                    ? HostLayout(ranks)
                    : GpuLayout(ranks, plan.blocks, team.most_ranks_on_a_gpu > 1);
  ShrinkToStaging(team, &plan);
  SetThresholds(Modelled(ranks, PeerLinkFor(plan.blocks, team)), team.settings, &plan);
  return plan;
}

Plan PlanHostRoute(const TeamFacts& team) {
  constexpr int kEnoughToFillTheBus = 8;
  const bool gpu = team.most_ranks_on_a_gpu > 0;
  // With short steps, reads and writes overlap sooner, and the staging buffer stays in the
  // processor's cache.
  const int64_t step_bytes = gpu ? 256 * kKiB : 32 * kKiB;
  Plan plan = {RouteOfSums(team.settings.mode, team.capability, Topology::kHostMemory).route,
               std::min(ChooseBlocks(team), kEnoughToFillTheBus)};
  plan.spares_root = true;
  plan.layout = HostBufferLayout(team.ranks, plan.blocks, gpu, step_bytes,
                                 team.several_addends ? kMaxAddends : 0);
  ShrinkToStaging(team, &plan);
  SetThresholds(Modelled(team.ranks, gpu ? Pcie(team) : PeerLink(team)), team.settings, &plan);
  return plan;
}

int64_t NetworkScratch::LongestStride(RowKind kind) const {
  const bool addends = kind == RowKind::kAddends;
  return std::min(outgoing_bytes / (addends ? addend_rows : clients),
                  incoming_bytes / (addends ? ranks : nodes));
}

int64_t NetworkScratch::SliceVectors(RowKind kind, Type type, int least_bits) const {
  const bool coded = kind == RowKind::kCoded;
  const int64_t grain = coded ? RunVectors(InfoOf(type).element_bytes) : 1;
  const int64_t stride = LongestStride(kind);
  const auto fits = [&](int64_t grains) {
    const RowLayout row = RowOf(kind, type, grains * grain, least_bits);
    return row.vectors <= slice_vectors && row.bytes() <= stride &&
           (!coded || OverflowBytes(row) <= overflow_bytes);
  };
  return fits(1) ? grain * Largest(slice_vectors / grain, fits) : 0;
}

int64_t NetworkScratch::OverflowBytes(const RowLayout& row) const {
  const int64_t besides = row.most_overflow_bytes(0);
  const int64_t outgoing = clients * besides + addend_rows * (row.most_overflow_bytes(1) - besides);
  return std::max(outgoing, nodes * row.most_overflow_bytes(largest_node)) + kOverreadBytes;
}

Plan PlanNetworkRoute(const TeamFacts& team, const Rails& rails, bool frugal, bool may_overflow) {
  const bool two_levels = rails.largest_node() > 1;
  Plan plan = {RouteOfSums(team.settings.mode, Capability::kNoAtomics,
                           two_levels ? Topology::kSharedNodes : Topology::kNoPeerMemory)
                   .route,
               ChooseBlocks(team)};
  NetworkScratch& scratch = plan.network;
  scratch.ranks = team.ranks;
  scratch.nodes = static_cast<int>(rails.nodes().size());
  scratch.clients = rails.most_clients();
  scratch.addend_rows = rails.most_addend_rows();
  scratch.largest_node = rails.largest_node();
  const int64_t budget = frugal ? 2 * kKiB * kKiB : kNetworkScratchBytes;
  const int64_t wanted = team.settings.chunk_bytes / int64_t{sizeof(Vector)} / team.ranks;
  const auto size = [&](RowKind kind, int64_t grain) {
    const auto fits = [&](int64_t grains) {
      const NetworkScratch sized = SizedFor(scratch, kind, grains * grain);
      return sized.bytes() + sized.staging_bytes <= budget;
    };
    if (grain > 1 && (wanted < grain || !fits(1))) return false;
    scratch = SizedFor(scratch, kind, grain * Largest(wanted / grain, fits));
    return true;
  };
  const bool exact = plan.route != Route::kNetworkFp32;
  if (!exact || !two_levels || !may_overflow || !size(RowKind::kCoded, RunVectors(sizeof(float))))
    size(exact ? RowKind::kAddends : RowKind::kNodeSums, 1);

  constexpr int64_t kLatencyBytes = 250 * kKiB;  // 10 us at 25 GB/s.
  const int64_t slice_bytes =
      scratch.SliceVectors(RowKind::kAddends, Type::kBf16) * int64_t{sizeof(Vector)};
  plan.thresholds.one_shot_all_reduce =
      Pick(team.settings.exchange_bytes, OneShotBytes(team.ranks, kLatencyBytes, slice_bytes),
           slice_bytes);
  return plan;
}

uint8_t ChooseVariant(const Job& job) {
  uint8_t variant = 0;
  while (!Suits(variant, job)) ++variant;
  return variant;
}

Choice Plan::Choose(const Call& call, bool shared_buffers) const {
  const int allowed = std::min(blocks, call.max_blocks);
  if (on_network()) return ChooseOnNetwork(*this, call, allowed);
  switch (route) {
    case Route::kPeerExact:
      return ChooseExact(*this, call, allowed, shared_buffers);
    case Route::kHostExact:
      return ChooseExact(*this, call, allowed, /*shared_buffers=*/false);
    case Route::kPeerNativeAtomics:
    case Route::kPeerCasAtomics:
      return ChooseAtomic(*this, call, allowed, shared_buffers);
    default:
      return {Algorithm::kCopy, allowed};
  }
}

}  // namespace truesum
