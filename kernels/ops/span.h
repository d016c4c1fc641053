// Consecutive elements at any address, read as aligned vectors.

#ifndef TRUESUM_KERNELS_OPS_SPAN_H_
#define TRUESUM_KERNELS_OPS_SPAN_H_

#include "kernels/machine/machine.h"
#include "kernels/ops/jobs.h"

namespace truesum::ops {

// The first vector may start early, and the last may end late. What lies outside the
// span is never touched.
template <class Element>
class Span {
 public:
  static constexpr uint32_t kVectorItems = kPerVector<Element>;

  TRUESUM_INLINE Span(const Element* first, uint32_t count)
      : first_(first),
        count_(count),
        lead_(reinterpret_cast<uintptr_t>(first) / sizeof *first % kVectorItems) {}

  // No span of `count` elements has more.
  static constexpr int64_t MostVectors(int64_t count) {
    return DivideUp(count + kVectorItems - 1, kVectorItems);
  }

  TRUESUM_INLINE uint32_t vectors() const {
    return (lead_ + count_ + kVectorItems - 1) / kVectorItems;
  }

  // Where element i of a vector lies in the span. Before the span's start, that wraps around.
  TRUESUM_INLINE uint32_t Position(uint32_t vector, uint32_t i) const {
    return vector * kVectorItems + i - lead_;
  }

  TRUESUM_INLINE bool IsWhole(uint32_t vector) const {
    return Position(vector, 0) < count_ && Position(vector, kVectorItems - 1) < count_;
  }

  // Calls work(i, bits) for each element i of the vector that lies in the span.
  template <class Work>
  TRUESUM_INLINE void Visit(uint32_t vector, Work work) const {
    if (IsWhole(vector)) return VisitWhole(Load(vector), work);
    TRUESUM_UNROLL
    for (uint32_t i = 0; i < kVectorItems; ++i) {
      if (Position(vector, i) < count_) work(i, first_[Position(vector, i)]);
    }
  }

  // Visits the vectors first, first + stride and so on below `end`, with several loads in flight.
  template <class Work>
  TRUESUM_INLINE void VisitEvery(uint32_t first, uint32_t stride, uint32_t end, Work work) const {
    constexpr int kBatch = 4;
    for (uint32_t vector = first; vector < end;) {
      const uint32_t last = vector + (kBatch - 1) * stride;
      if (last >= end || !IsWhole(vector) || !IsWhole(last)) {
        Visit(vector, work);
        vector += stride;
        continue;
      }
      Vector batch[kBatch];
      TRUESUM_UNROLL
      for (int b = 0; b < kBatch; ++b) batch[b] = Load(vector + b * stride);
      TRUESUM_UNROLL
      for (int b = 0; b < kBatch; ++b) VisitWhole(batch[b], work);
      vector = last + stride;
    }
  }

 private:
  TRUESUM_INLINE Vector Load(uint32_t vector) const {
    const uint4 words = *reinterpret_cast<const uint4*>(first_ + Position(vector, 0));
    return {{words.x, words.y, words.z, words.w}};
  }

  template <class Work>
  static TRUESUM_INLINE void VisitWhole(const Vector& vector, Work work) {
    TRUESUM_UNROLL
    for (int i = 0; i < kPerVector<Element>; ++i) work(i, ElementOf<Element>(vector, i));
  }

  const Element* first_;
  uint32_t count_;
  uint32_t lead_;
};

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_OPS_SPAN_H_
