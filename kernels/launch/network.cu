#include "kernels/launch/instantiate.h"
#include "kernels/network/coded_rows.h"
#include "kernels/network/coded_sums.h"
#include "kernels/network/gather.h"
#include "kernels/network/plain_rows.h"
#include "kernels/network/scatter.h"
#include "kernels/network/sum.h"

namespace truesum {
namespace {

// A barrier and a fence take the place of the kernels' boundaries.
template <class Code>
struct InTurn {
  static TRUESUM_INLINE void Run(const Several<NetworkJob>& jobs) {
    // NOLINTNEXTLINE(bugprone-dynamic-static-initializers)
    alignas(NetworkJob) TRUESUM_SHARED uint32_t words[Several<NetworkJob>::kWords];
    const bool first = Block::Mine().thread == 0;
    jobs.ForEach(
        words, first, [] { Block::Sync(true); },
        [&] {
          Code::Run(*reinterpret_cast<const NetworkJob*>(words));
          Fence();
        });
  }
};

template <class Code>
const void* NetworkEntryOf([[maybe_unused]] bool several) {
  if constexpr (kThisBackend == Backend::kCuda) {
    if (several) return EntryOf<InTurn<Code>, Several<NetworkJob>>();
  }
  return EntryOf<Code, NetworkJob>();
}

}  // namespace

template <>
const void* NetworkEntry<kThisBackend>(NetworkJob::Stage stage, RowKind kind, Type type,
                                       bool several) {
  const bool coded = kind == RowKind::kCoded;
  if (stage == NetworkJob::Stage::kGather) return NetworkEntryOf<Gather>(several);
  if (stage == NetworkJob::Stage::kScatter)
    return coded ? NetworkEntryOf<Scatter<CodedRows>>(several)
                 : NetworkEntryOf<Scatter<PlainRows>>(several);
  if (coded) return NetworkEntryOf<SumOfRows<CodedSums>>(several);
  return WithConstant<kTypeCount>(type, [&](auto t) {
    return NetworkEntryOf<SumOfRows<PlainSums<FormatOf<decltype(t)::value>>>>(several);
  });
}

}  // namespace truesum
