// Cuts calls on the network route into pieces, and packs those into steps. A step is what one half
// of the scratch holds, and takes one message for each client. Its pieces lie side by side in each
// row.

#ifndef TRUESUM_PLUGIN_PLAN_STEPS_H_
#define TRUESUM_PLUGIN_PLAN_STEPS_H_

#include <vector>

#include "plugin/plan/planner.h"

namespace truesum {

struct Piece {
  const Call* call;
  int blocks;
  int64_t first;  // As in NetworkJob.
  int64_t turn_step;
  RowLayout row;
  int64_t column;  // It lies so many bytes into each row, and the next says the same of the sums.
  int64_t sums_column;

  bool sums_travel() const { return turn_step != 0; }
};

struct Step {
  std::vector<Piece> pieces;
  int64_t stride = 0;
  int64_t sums_stride = 0;

  RowKind kind() const { return pieces[0].row.kind; }
  // If only one rank receives the step's sums, this is that rank, and else -1.
  int root() const {
    const Shape& shape = pieces[0].call->shape;
    return pieces.size() == 1 && shape.rooted() ? shape.root : -1;
  }
};

// How a call travels.
struct Cut {
  const Call* call;
  Choice choice;
  RowKind kind;
  int least_bits;
  int slices;       // The output has so many,
  int64_t vectors;  // each of this length,
  int64_t pieces;   // and is cut into so many pieces.
};

// A coded row has at least so many bits for each element. Where that saves little, the call sends
// its addends.
Cut CutCall(const Plan& plan, const Call& call, int least_bits);

// Adds a call's pieces to the steps. The first may join the last step that is there.
void AppendSteps(const Plan& plan, const Cut& cut, std::vector<Step>* steps);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PLAN_STEPS_H_
