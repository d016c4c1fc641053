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

extern "C" {
const char* SglangOpen(int rank, int size, int blocks, size_t bytes,
                       const SglangAllGather& all_gather, SglangRanks** ranks, void** input);
const char* SglangAllReduce(const SglangRanks* ranks, const SglangCall& call);
}

#endif  // TRUESUM_COMMAND_MEASURE_SGLANG_LIBRARY_H_
