// Kernels that stand for the program's own work while a sum waits for a late peer.

#ifndef TRUESUM_TESTS_KERNELS_ALGORITHMS_NEIGHBOUR_H_
#define TRUESUM_TESTS_KERNELS_ALGORITHMS_NEIGHBOUR_H_

#include <memory>

#include "tests/support/buffer.h"

namespace truesum::test {

class Neighbour {
 public:
  enum Kind {
    kWholeMultiprocessors,  // Each block takes all of a multiprocessor, as matrix products do.
    kMemoryBound,           // The blocks are small, and only move data.
  };

  // Allocates and loads all it needs, since that may wait for running kernels.
  explicit Neighbour(Kind kind);

  // Returns the shortest time of several runs.
  float Milliseconds() const;

 private:
  Kind kind_;
  std::shared_ptr<void> memory_;
  cudaDeviceProp gpu_;
};

// Launches a kernel that may start before the stream's previous one ends, and at once sets the
// flag.
void LaunchEagerSuccessor(cudaStream_t stream, uint32_t* started);

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_KERNELS_ALGORITHMS_NEIGHBOUR_H_
