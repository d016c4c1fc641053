// The coder without a network: one leader codes a row for each of its clients, and then adds those
// rows up, as if each had come from a node of its own.

#ifndef TRUESUM_TESTS_KERNELS_NETWORK_LEADER_H_
#define TRUESUM_TESTS_KERNELS_NETWORK_LEADER_H_

#include <functional>
#include <memory>
#include <vector>

#include "kernels/launch/entries.h"

namespace truesum::test {

// The first stage, less its exchange within the node.
template <Backend kBackend>
const void* MakeRowsEntry();

class Leader {
 public:
  struct Spec {
    int device;
    Type type;
    int nodes;
    int members;
    uint32_t runs;                    // Of each row, which has room for any sums.
    std::vector<float> scalars = {};  // By member, if the sum is scaled.
    int divisor = 1;
    int blocks = 32;
  };
  // Gives the bits of an addend.
  using Addends = std::function<uint32_t(int node, int member, size_t element)>;

  Leader(const Spec& spec, const Addends& addends);

  // On a GPU, these two enqueue a kernel on cudaStreamPerThread.
  void Encode();
  void Decode();

  std::vector<uint32_t> Sums() const;
  // By row, what the index and the runs take for each element.
  std::vector<double> Bits() const;
  // Overwrites all that follows the rows' headers.
  void Damage(const std::function<uint32_t()>& word) const;

 private:
  char* Reserve(size_t bytes);
  void Copy(void* to, const void* from, size_t bytes) const;

  Spec spec_;
  std::vector<std::shared_ptr<void>> memory_;
  NetworkJob job_ = {};
};

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_KERNELS_NETWORK_LEADER_H_
