#include "kernels/launch/instantiate.h"
#include "kernels/network/coded_rows.h"
#include "kernels/network/scatter.h"
#include "tests/kernels/network/leader.h"

namespace truesum::test {
namespace {

struct MakeRows {
  static TRUESUM_INLINE void Run(const NetworkJob& job) {
    Scatter<CodedRows>::MakeRows(Share(job), true);
  }
};

}  // namespace

template <>
const void* MakeRowsEntry<kThisBackend>() {
  return EntryOf<MakeRows, NetworkJob>();
}

}  // namespace truesum::test
