// The ranks of one run, and how they talk outside the timed calls.

#ifndef TRUESUM_COMMAND_RANKS_WORLD_H_
#define TRUESUM_COMMAND_RANKS_WORLD_H_

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "command/cases/case.h"

namespace truesum::bench {

// Every function that talks is collective, and throws if a rank is lost.
class World {
 public:
  World(int rank, int size) : rank_(rank), size_(size) {}
  virtual ~World() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }
  virtual void AllGatherBytes(const void* mine, void* all, size_t bytes_per_rank) = 0;

  // MPI's version and its bf16 reduction of host memory. Both are empty in a world without MPI.
  virtual std::string MpiVersion() const { return {}; }
  virtual std::function<void(const Call&)> MpiReduction() { return nullptr; }

  template <typename T>
  std::vector<T> AllGather(const T& mine) {
    std::vector<T> all(size());
    AllGatherBytes(&mine, all.data(), sizeof(T));
    return all;
  }

  double Max(double mine) {
    const std::vector<double> all = AllGather(mine);
    return *std::max_element(all.begin(), all.end());
  }

  void Barrier() { AllGather('\0'); }

 private:
  int rank_;
  int size_;
};

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_RANKS_WORLD_H_
