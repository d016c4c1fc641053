// Checks a truesum_norm, for both libraries.

#ifndef TRUESUM_PLUGIN_BASE_NORM_H_
#define TRUESUM_PLUGIN_BASE_NORM_H_

#include "kernels/norm/norm_job.h"
#include "plugin/base/status.h"

namespace truesum {

// Checks all but the tensors' addresses.
Status ReadNorm(const truesum_norm* asked, Type type, Norm* norm);

// Checks those, for a call with this input and this output. The caller compares these two.
Status CheckNormTensors(const Norm& norm, const void* input, size_t input_bytes, const void* output,
                        size_t output_bytes);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BASE_NORM_H_
