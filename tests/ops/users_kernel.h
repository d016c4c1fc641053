// A kernel as a user would write it, with CUB and the ordering traits.

#ifndef TRUESUM_TESTS_OPS_USERS_KERNEL_H_
#define TRUESUM_TESTS_OPS_USERS_KERNEL_H_

#include <cstdint>

namespace truesum::test {

constexpr int kUsersTile = 256;

// Sorts each tile by its keys alone, on cudaStreamPerThread.
void SortTilesWithCub(int type, uint16_t* values, int tiles);

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_OPS_USERS_KERNEL_H_
