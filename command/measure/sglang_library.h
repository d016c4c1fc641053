// The functions of the optional library that third_party/peers/build makes of SGLang's kernels.
// Each returns null, or the cause of its failure.

#ifndef TRUESUM_COMMAND_MEASURE_SGLANG_LIBRARY_H_
#define TRUESUM_COMMAND_MEASURE_SGLANG_LIBRARY_H_

#include <cstddef>
#include <functional>

struct SglangRanks;  // They last as long as the process.

using SglangAllGather = std::function<void(const void* mine, void* all, size_t bytes_per_rank)>;

// The pull kernels read only the input that SglangOpen has given. With two shots they write it too.
struct SglangCall {
  bool pull;
  bool two_shots;
  bool overlap;  // Whether it may start before the kernel in front of it has ended.
  const void* send;
  void* recv;
  size_t bytes;
  void* stream;
};

// An all-reduce, a residual and an RMSNorm, on rows of 4,096 or 8,192. SGLang's rules choose
// between one shot and two.
struct SglangNormCall {
  bool fused;  // Otherwise two kernels run, as for most of SGLang's models.
  bool overlap;
  // The fused kernel has a cluster of blocks for each row, and all wait for the other ranks. On a
  // shared GPU it is therefore launched for as many rows at a time as all ranks can keep resident.
  int ranks_per_gpu;
  // Keeps it to SglangOpen's blocks as well. A matrix product needs whole multiprocessors, and
  // would never start on a late rank if each held a waiting block.
  bool between_products;
  const void* send;
  void* recv;
  void* residual;  // The sum is added to it in place.
  const void* weight;
  float epsilon;
  int rows;
  int columns;
  void* stream;
};

extern "C" {
const char* SglangOpen(int rank, int size, int blocks, size_t bytes,
                       const SglangAllGather& all_gather, SglangRanks** ranks, void** input);
const char* SglangAllReduce(const SglangRanks* ranks, const SglangCall& call);
// Sets `launches` to the number of kernels that it took.
const char* SglangAllReduceNorm(const SglangRanks* ranks, const SglangNormCall& call,
                                int* launches);
}

#endif  // TRUESUM_COMMAND_MEASURE_SGLANG_LIBRARY_H_
