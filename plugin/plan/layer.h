// Chooses the layer's kernel for an all-reduce that has several addends a rank or a norm.

#ifndef TRUESUM_PLUGIN_PLAN_LAYER_H_
#define TRUESUM_PLUGIN_PLAN_LAYER_H_

#include <optional>

#include "plugin/plan/planner.h"

namespace truesum {

// Gives nothing if another kernel suits the call better. A choice that does not fuse the norm
// leaves it to a second kernel, which gives the same bits.
std::optional<Choice> ChooseLayerShots(const Plan& plan, const Call& call, int blocks);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_PLAN_LAYER_H_
