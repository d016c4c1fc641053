#include "plugin/plan/steps.h"

#include <algorithm>
#include <utility>

namespace truesum {
namespace {

void Pack(const NetworkScratch& scratch, Piece piece, std::vector<Step>* steps) {
  const RowKind kind = piece.row.kind;
  const auto has_room = [&](const Step& step) {
    return step.kind() == kind && step.stride + piece.row.bytes() <= scratch.LongestStride(kind) &&
           (step.sums_stride + piece.turn_step) * scratch.clients <= scratch.sums_bytes;
  };
  Step& step = !steps->empty() && has_room(steps->back()) ? steps->back() : steps->emplace_back();
  piece.column = std::exchange(step.stride, step.stride + piece.row.bytes());
  piece.sums_column = std::exchange(step.sums_stride, step.sums_stride + piece.turn_step);
  step.pieces.push_back(piece);
}

// The pieces are about equally long.
RowLayout NextRow(const NetworkScratch& scratch, const Cut& cut, int64_t vectors, int64_t pieces) {
  const Type type = cut.call->type;
  const int grain = cut.kind == RowKind::kCoded ? RunVectors(InfoOf(type).element_bytes) : 1;
  return scratch.RowOf(cut.kind, type, RoundUp(DivideUp(vectors, pieces), grain), cut.least_bits);
}

}  // namespace

Cut CutCall(const Plan& plan, const Call& call, int least_bits) {
  const NetworkScratch& scratch = plan.network;
  Cut cut = {&call, plan.Choose(call, false), RowKind::kCoded, least_bits, 1, 0, 0};
  Algorithm& algorithm = cut.choice.algorithm;
  // In an exchange, every rank's slice is the whole output.
  if (call.shape.gathers() && algorithm != Algorithm::kExchange) cut.slices = call.shape.ranks;
  cut.vectors =
      DivideUp(DivideUp(static_cast<int64_t>(call.output_bytes()), kVectorBytes), cut.slices);
  if (algorithm == Algorithm::kCompact) {
    if (const int64_t longest = scratch.SliceVectors(cut.kind, call.type, least_bits)) {
      cut.pieces = DivideUp(cut.vectors, longest);
      const int64_t coded = cut.pieces * NextRow(scratch, cut, cut.vectors, cut.pieces).bytes();
      if (8 * coded < 7 * cut.vectors * kVectorBytes * scratch.largest_node) return cut;
    }
    algorithm = Algorithm::kChunked;
  }
  cut.kind = algorithm == Algorithm::kNodeSums ? RowKind::kNodeSums : RowKind::kAddends;
  cut.pieces = DivideUp(cut.vectors, scratch.SliceVectors(cut.kind, call.type));
  return cut;
}

void AppendSteps(const Plan& plan, const Cut& cut, std::vector<Step>* steps) {
  for (int64_t n = 0, done = 0; n < cut.pieces; ++n) {
    const RowLayout row = NextRow(plan.network, cut, cut.vectors - done, cut.pieces - n);
    const int64_t vectors = row.vectors;
    const int64_t blocks = DivideUp(vectors * plan.network.clients, kBlockThreads);
    Pack(plan.network,
         {cut.call, static_cast<int>(std::min<int64_t>(cut.choice.blocks, blocks)),
          done * cut.slices * kVectorBytes, cut.slices > 1 ? vectors * kVectorBytes : 0, row, 0, 0},
         steps);
    done += vectors;
  }
}

}  // namespace truesum
