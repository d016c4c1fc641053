// The ranks of one team inside a test, with their scratch but without the plugin. On the host a
// rank is a thread, and on a GPU it is a stream.

#ifndef TRUESUM_TESTS_KERNELS_ALGORITHMS_RANKS_H_
#define TRUESUM_TESTS_KERNELS_ALGORITHMS_RANKS_H_

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "kernels/protocol/variants.h"
#include "tests/support/buffer.h"
#include "tests/support/data.h"

namespace truesum::test {

// The bf16 buffers of all ranks for one call, and the right results.
class Sample {
 public:
  // A nonzero `offset` misaligns the buffers, makes it a mean, and takes the small staging buffer.
  Sample(int device, Kernel kernel, const Shape& shape, Pattern pattern, size_t offset = 0);

  // Its sum has no tensors yet, but those of all ranks are among the peers'.
  truesum::Reduction reduction;

  Elements Result(int rank) const { return outputs_[rank].Read(); }
  testing::AssertionResult IsRight() const;
  void PoisonOutputs() const {
    for (const GuardedBuffer& output : outputs_) output.Poison();
  }

 private:
  std::vector<GuardedBuffer> inputs_;
  std::vector<GuardedBuffer> outputs_;
  Elements expected_;
};

class Ranks {
 public:
  // `device` is kHost or a GPU, where a call may use up to `blocks` blocks. The protocols'
  // counters start at `first_step`.
  Ranks(int device, int size, int blocks, uint32_t first_step = 0);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  // Stops any call that still waits, so that a failed test ends.
  ~Ranks();

  // Makes a rank's job, from its own tensors among the reduction's peers.
  Job JobOf(int rank, truesum::Reduction reduction) const;

  // Starts a rank's part in a call. It runs after that rank's earlier calls.
  void Start(int rank, const Job& job);
  // The variants that suit a job take turns, so that ranks run different ones together.
  void Start(int rank, const Sample& sample);

  // These return once the calls that were started have ended, on one rank or on all.
  void Finish(int rank);
  void Finish();

  // Returns whether `rank` reports within ten seconds that it waits for the rank `peer`.
  bool ReportsWaiting(int rank, int peer) const;

  cudaStream_t stream(int rank) const { return streams_[rank]; }

  // Makes the rank's waiting calls give up.
  void Stop(int rank) const;

 private:
  char* Allocate(size_t bytes);
  void Fill(char* begin, uint32_t word, size_t bytes) const;

  int device_;
  int turn_ = 0;
  std::vector<std::shared_ptr<void>> memory_;
  std::vector<Peers> peers_;
  std::vector<cudaStream_t> streams_;
  std::vector<std::thread> threads_;
};

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_KERNELS_ALGORITHMS_RANKS_H_
