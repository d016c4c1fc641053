#include "plugin/peer/grouping.h"

#include <algorithm>

#include "plugin/base/process.h"

namespace truesum {
namespace {

int64_t VectorsOf(const Call& call) {
  return DivideUp(static_cast<int64_t>(call.output_bytes()), kVectorBytes);
}

// A longer sum gains more from its specialised kernel.
bool IsShort(const Call& call, const Choice& choice) {
  return choice.kernel == Kernel::kOneShot && !call.scaled() && !call.is_layer() &&
         call.output_bytes() <= 32 << 10;
}

struct Extent {
  const char* begin;
  const char* end;

  bool Meets(const Extent& other) const { return begin < other.end && other.begin < end; }
  void Cover(const Extent& other) {
    *this = begin == end ? other : Extent{std::min(begin, other.begin), std::max(end, other.end)};
  }
};

struct Footprint {
  Extent reads = {};
  Extent writes = {};

  static Footprint Of(const Call& call, int rank) {
    const Extent reads = {call.Input(0), call.Input(call.shape.input_elements())};
    if (!call.shape.Receives(rank)) return {reads, {}};
    return {reads, {call.Output(0), call.Output(call.shape.count)}};
  }
  bool Meets(const Footprint& other) const {
    return writes.Meets(other.reads) || writes.Meets(other.writes) || reads.Meets(other.writes);
  }
  void Cover(const Footprint& other) {
    reads.Cover(other.reads);
    if (other.writes.begin != nullptr) writes.Cover(other.writes);
  }
};

// The job that one shot of so many vectors would be.
Job OneShotOf(const Peers& peers, int64_t vectors, int blocks) {
  Reduction reduction = {};
  const int ranks = peers.layout.ranks;
  const int64_t count = vectors * kPerVector<uint32_t>;
  reduction.sum = Sum(Type::kFp32, ranks, ranks, nullptr, nullptr, count);
  reduction.shape = {Collective::kAllReduce, ranks, count};
  reduction.kernel = Kernel::kOneShot;
  reduction.max_blocks = blocks;
  return MakeJob(peers, reduction);
}

}  // namespace

std::vector<Stretch> FindStretches(const Plan& plan, const std::vector<Call>& calls,
                                   const std::vector<Choice>& choices, int rank) {
  // A group takes about as long as three or four short sums on their own.
  constexpr size_t kFewestSums = 4;
  // Stretches and other sums take turns, and only a run of either kind can become one graph.
  constexpr size_t kMostTurns = 16;
  std::vector<Stretch> stretches;
  if (calls.size() < kFewestSums || plan.layout.in_host_memory) return stretches;
  size_t turns = 0;
  for (size_t first = 0, end = 0; first < calls.size(); first = std::max(end, first + 1)) {
    Footprint all;
    int64_t vectors = 0;
    int blocks = plan.blocks;
    for (end = first; end < std::min(calls.size(), first + GroupJob::kMostSums); ++end) {
      if (!IsShort(calls[end], choices[end])) break;
      vectors += VectorsOf(calls[end]);
      blocks = std::min(blocks, choices[end].blocks);
      if (vectors >
          std::min<int64_t>(GroupJob::kMostVectors, LamportTileRoom(plan.layout, 1) * blocks))
        break;
      const Footprint own = Footprint::Of(calls[end], rank);
      const auto meets = [&](const Call& other) { return own.Meets(Footprint::Of(other, rank)); };
      if (own.Meets(all) && std::any_of(&calls[first], &calls[end], meets)) break;
      all.Cover(own);
    }
    if (end - first < kFewestSums) continue;
    if (stretches.empty() || stretches.back().first + stretches.back().count != first) ++turns;
    if (turns > kMostTurns) break;
    stretches.push_back({first, end - first});
  }
  return stretches;
}

void MakeGroupJob(const Peers& peers, const Call* calls, const Choice* choices, size_t count,
                  GroupJob* job) {
  int64_t vectors = 0;
  int blocks = kMaxBlocks;
  job->digest = count;
  job->count = static_cast<int>(count);
  uint32_t lone_tile = 0;
  for (size_t n = 0; n < count; ++n) {
    const Call& call = calls[n];
    const Signature signature = Sign(call);
    job->digest = Mix(Mix(job->digest, signature.words[0]), signature.words[1]);
    if (n == 0 || VectorsOf(call) != VectorsOf(calls[n - 1]) ||
        choices[n].blocks != choices[n - 1].blocks)
      lone_tile = OneShotOf(peers, VectorsOf(call), choices[n].blocks).tile_vectors;
    GroupedSum& sum = job->sums[n] = {};
    sum.input = call.Input(0);
    sum.output = call.shape.Receives(peers.rank) ? call.Output(0) : nullptr;
    sum.kind = signature.words[1];
    sum.count = call.shape.count;
    sum.first_vector = vectors;
    sum.lone_tile_vectors = lone_tile;
    sum.type = static_cast<uint64_t>(call.type);
    sum.gathers = call.shape.gathers() ? 1 : 0;
    sum.mean = call.op == Op::kAvg ? 1 : 0;
    vectors += VectorsOf(call);
    blocks = std::min(blocks, choices[n].blocks);
  }
  job->whole = OneShotOf(peers, vectors, blocks);
}

}  // namespace truesum
