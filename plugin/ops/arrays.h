// The checks of an operator's arrays.

#ifndef TRUESUM_PLUGIN_OPS_ARRAYS_H_
#define TRUESUM_PLUGIN_OPS_ARRAYS_H_

#include <vector>

#include "plugin/base/array.h"

namespace truesum::ops {

using Arrays = std::vector<Array>;

// Refuses a size that no memory holds.
Status CheckSize(const Array& array);

// Refuses arrays that are missing, misaligned or overlap an output.
Status CheckAddresses(const Arrays& arrays);

// Refuses arrays that are in pageable memory or on another GPU, where a kernel would fault.
Status CheckReach(const Arrays& arrays, int device);

}  // namespace truesum::ops

#endif  // TRUESUM_PLUGIN_OPS_ARRAYS_H_
