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

}  // namespace

void AppendSteps(const Plan& plan, const Call& call, std::vector<Step>* steps) {
  const Choice choice = plan.Choose(call, false);
  RowKind kind = choice.algorithm == Algorithm::kNodeSums ? RowKind::kNodeSums : RowKind::kAddends;
  if (choice.algorithm == Algorithm::kCompact) kind = RowKind::kCompact;
  // In an exchange, every rank's slice is the whole output.
  const bool divided = call.shape.gathers() && choice.algorithm != Algorithm::kExchange;
  const int slices = divided ? call.shape.ranks : 1;
  const int64_t all_vectors =
      DivideUp(DivideUp(static_cast<int64_t>(call.output_bytes()), kVectorBytes), slices);
  // The pieces are about equally long, since a short last one would have little spare room.
  const int64_t pieces = DivideUp(all_vectors, plan.network.SliceVectors(kind, call.type));
  for (int64_t n = 0, done = 0; n < pieces; ++n) {
    const int64_t vectors = DivideUp(all_vectors - done, pieces - n);
    const int64_t items = vectors * plan.network.clients;
    Pack(plan.network,
         {&call, static_cast<int>(std::min<int64_t>(choice.blocks, DivideUp(items, kBlockThreads))),
          done * slices * kVectorBytes, divided ? vectors * kVectorBytes : 0,
          plan.network.RowOf(kind, call.type, vectors), 0, 0},
         steps);
    done += vectors;
  }
}

}  // namespace truesum
