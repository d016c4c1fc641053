#include "kernels/accumulate/host.h"

#include <algorithm>

#include "kernels/accumulate/power_sum.h"
#include "kernels/accumulate/steps.h"
#include "kernels/machine/default_rounding.h"

namespace truesum::ops {
namespace {

template <class Format, int kTogether>
TRUESUM_OUT_OF_LINE void AccumulatePart(const AccumulateJob::Part& part, int addends) {
  for (int64_t i = 0; i < part.elements; ++i) {
    PackedBins packed[1];
    Accumulate<Format, kTogether>(From<Format>(part, i), addends, {0}, packed);
    part.bins[i] = packed[0];
  }
}

template <class Step>
TRUESUM_OUT_OF_LINE void RunStep(const ElementwiseJob& job) {
  auto* output = static_cast<typename Step::Output*>(job.output);
  for (int64_t i = 0; i < job.elements; ++i) output[i] = Step::At(job, i);
}

template <class Format>
TRUESUM_OUT_OF_LINE void AddPowers(const PowerSumJob& job, const PowerSumJob::Part& part) {
  const auto* input = static_cast<const typename Format::Element*>(part.input);
  for (int64_t i = 0; i < part.elements;) {
    uint64_t totals[kPowerSumWords] = {};
    for (const int64_t end = std::min(part.elements, i + power_sum::kChunkElements); i < end; ++i) {
      const float x = ToFloat<Format>(input[i]);
      const power_sum::Term term = job.power == 2 ? power_sum::TermOf<true>(x, job.power)
                                                  : power_sum::TermOf<false>(x, job.power);
      totals[term.word] += term.value;
    }
    for (int word = 0; word < kPowerSumWords; ++word)
      power_sum::Spread(word, totals[word], [&](int to, uint64_t piece) { job.sum[to] += piece; });
  }
}

}  // namespace

void RunOnHost(const AccumulateJob& job) {
  WithDefaultRounding([&] {
    WithAddends(job, [&](auto format, auto together) {
      for (const auto& part : job.parts)
        AccumulatePart<decltype(format), decltype(together)::value>(part, job.addends);
    });
  });
}

void RunOnHost(const ElementwiseJob& job) {
  WithDefaultRounding([&] { WithStep(job, [&](auto step) { RunStep<decltype(step)>(job); }); });
}

void RunOnHost(const PowerSumJob& job) {
  WithDefaultRounding([&] {
    WithGradientFormat(job.type, [&](auto format) {
      for (const auto& part : job.parts) AddPowers<decltype(format)>(job, part);
    });
  });
}

void RunOnHost(const RootJob& job) {
  WithDefaultRounding([&] { *job.root = power_sum::Root(job.sum, job.power); });
}

}  // namespace truesum::ops
