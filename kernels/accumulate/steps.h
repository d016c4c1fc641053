// What each job does with an element of an accumulator, on the GPU and the host alike.

#ifndef TRUESUM_KERNELS_ACCUMULATE_STEPS_H_
#define TRUESUM_KERNELS_ACCUMULATE_STEPS_H_

#include "kernels/accumulate/bins.h"

namespace truesum::ops {

// Gives the new bins of several elements, whose loads can then be in flight together. It adds
// kTogether addends at a time, with zeros for any that are missing.
template <class Format, int kTogether, int kCount>
TRUESUM_INLINE void Accumulate(const AccumulateJob::Part& part, int addends,
                               const int (&index)[kCount], PackedBins (&packed)[kCount]) {
  using Element = typename Format::Element;
  const auto* input = static_cast<const Element*>(part.input);
  Element loaded[kCount][kTogether];
  const auto load = [&] {
    TRUESUM_UNROLL
    for (int k = 0; k < kTogether; ++k) {
      const bool exists = k == 0 || k < addends;
      TRUESUM_UNROLL
      for (int i = 0; i < kCount; ++i) loaded[i][k] = exists ? input[index[i]] : Element{};
      if (k + 1 < addends) input += part.stride;
    }
  };
  TRUESUM_UNROLL
  for (int i = 0; i < kCount; ++i) packed[i] = part.empty ? PackedBins{} : part.bins[index[i]];
  load();
  Bins bins[kCount];
  TRUESUM_UNROLL
  for (int i = 0; i < kCount; ++i) bins[i] = Bins::Unpack(packed[i]);
  TRUESUM_NO_UNROLL
  while (true) {
    TRUESUM_UNROLL
    for (int i = 0; i < kCount; ++i) {
      float values[kTogether];
      TRUESUM_UNROLL
      for (int k = 0; k < kTogether; ++k) values[k] = ToFloat<Format>(loaded[i][k]);
      bins[i] = bins[i].Plus(values);
    }
    addends -= kTogether;
    if (addends <= 0) break;
    load();
  }
  TRUESUM_UNROLL
  for (int i = 0; i < kCount; ++i) packed[i] = bins[i].Pack();
}

// Calls work(format, together), on the host, with Accumulate's parameters for the job.
template <class Work>
void WithAddends(const AccumulateJob& job, const Work& work) {
  WithGradientFormat(job.type, [&](auto format) {
    if (job.addends == 1) return work(format, std::integral_constant<int, 1>());
    return work(format, std::integral_constant<int, 4>());
  });
}

// Returns the part from element `first` on, where small indices reach.
template <class Format>
TRUESUM_INLINE AccumulateJob::Part From(const AccumulateJob::Part& part, int64_t first) {
  return {part.bins + first, static_cast<const typename Format::Element*>(part.input) + first,
          part.elements - first, part.stride, part.empty};
}

// Each of these steps gives element i of an ElementwiseJob's output.

TRUESUM_INLINE Bins BinsAt(const PackedBins* bins, int64_t i) {
  return Bins::Unpack(bins != nullptr ? bins[i] : PackedBins{});
}

struct MergeStep {
  using Output = PackedBins;
  static TRUESUM_INLINE Output At(const ElementwiseJob& job, int64_t i) {
    return (BinsAt(job.bins, i) + BinsAt(job.other, i)).Pack();
  }
};

template <class Format>
struct RoundStep {
  using Output = typename Format::Element;
  static TRUESUM_INLINE Output At(const ElementwiseJob& job, int64_t i) {
    const Bins bins = BinsAt(job.bins, i);
    return Bins::Round<Format>(bins.IntegerAt(bins.top()), bins.top());
  }
};

struct ScalesStep {
  using Output = uint8_t;
  static TRUESUM_INLINE Output At(const ElementwiseJob& job, int64_t i) {
    return static_cast<Output>(BinsAt(job.bins, i).top());
  }
};

struct IntegersStep {
  using Output = int64_t;
  static TRUESUM_INLINE Output At(const ElementwiseJob& job, int64_t i) {
    return BinsAt(job.bins, i).IntegerAt(job.scales[i]);
  }
};

template <class Format>
struct RoundIntegersStep {
  using Output = typename Format::Element;
  static TRUESUM_INLINE Output At(const ElementwiseJob& job, int64_t i) {
    return Bins::Round<Format>(job.integers[i], job.scales[i]);
  }
};

// Calls work(step), on the host, with the job's step.
template <class Work>
void WithStep(const ElementwiseJob& job, const Work& work) {
  using Kind = ElementwiseJob::Kind;
  if (job.kind == Kind::kMerge) return work(MergeStep());
  if (job.kind == Kind::kScales) return work(ScalesStep());
  if (job.kind == Kind::kIntegers) return work(IntegersStep());
  WithGradientFormat(job.type, [&](auto format) {
    if (job.kind == Kind::kRound) return work(RoundStep<decltype(format)>());
    return work(RoundIntegersStep<decltype(format)>());
  });
}

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_ACCUMULATE_STEPS_H_
