#include <cub/block/block_radix_sort.cuh>

#include "tests/ops/users_kernel.h"
#include "truesum/ordering.h"

namespace truesum::test {
namespace {

template <class Value>
__global__ void SortTile(Value* values) {
  using Sort = cub::BlockRadixSort<uint16_t, kUsersTile, 1>;
  __shared__ typename Sort::TempStorage storage;
  Value& mine = values[blockIdx.x * kUsersTile + threadIdx.x];
  uint16_t keys[] = {ToKey(mine)};
  Sort(storage).Sort(keys);
  mine = FromKey<Value>(keys[0]);
}

}  // namespace

void SortTilesWithCub(int type, uint16_t* values, int tiles) {
  if (type == 0) {
    SortTile<<<tiles, kUsersTile, 0, cudaStreamPerThread>>>(
        reinterpret_cast<__nv_bfloat16*>(values));
  } else {
    SortTile<<<tiles, kUsersTile, 0, cudaStreamPerThread>>>(reinterpret_cast<__half*>(values));
  }
}

}  // namespace truesum::test
