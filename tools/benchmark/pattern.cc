#include "tools/benchmark/pattern.h"

#include <algorithm>
#include <cmath>

#include "tests/support/data.h"
#include "tests/support/oracle.h"
#include "tools/benchmark/element.h"

namespace truesum::bench {
namespace {

test::Pattern Source(Data data) {
  if (data == Data::kNormal) return test::Pattern::kNormal;
  if (data == Data::kGradient) return test::Pattern::kGradients;
  return data == Data::kSlowPath ? test::Pattern::kSlowPath : test::Pattern::kCancellation;
}

// Largest first, so that huge terms cancel before they can absorb small ones.
double WideSum(std::vector<uint16_t>& terms) {
  std::sort(terms.begin(), terms.end(),
            [](uint16_t a, uint16_t b) { return std::abs(Widen(a)) > std::abs(Widen(b)); });
  double sum = 0;
  for (const uint16_t term : terms) sum += Widen(term);
  return sum;
}

}  // namespace

Pattern MakePattern(Data data, Op op, int rank, int ranks) {
  const test::Data source{Source(data), ranks, /*seed=*/1};
  const test::Reduction reduction = op == Op::kSum ? test::Reduction::kSum : test::Reduction::kAvg;
  Pattern pattern;
  std::vector<uint16_t> terms(ranks);
  for (size_t index = 0; index < kPeriod; ++index) {
    for (int peer = 0; peer < ranks; ++peer) terms[peer] = source.At(peer, index);
    pattern.input.push_back(terms[rank]);
    pattern.expected.push_back(test::Exact(terms.data(), ranks, reduction));
    pattern.exact.push_back(WideSum(terms) / (op == Op::kSum ? 1 : ranks));
  }
  return pattern;
}

}  // namespace truesum::bench
