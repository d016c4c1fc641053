// The sides that run SGLang's own all-reduce kernels.

#ifndef TRUESUM_COMMAND_MEASURE_SGLANG_H_
#define TRUESUM_COMMAND_MEASURE_SGLANG_H_

#include "command/measure/sides.h"

namespace truesum::bench {

bool IsSglangSide(const std::string& name);

// Collective. A pull kernel takes only the output from `ordinary`.
Side MakeSglangSide(const std::string& name, const Options& options, World& world,
                    const Machine& machine, void* stream, const Buffers& ordinary, size_t bytes);

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_MEASURE_SGLANG_H_
