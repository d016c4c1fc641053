// Where the addends of a vector's sum are. ExactSum takes either kind, through these members:
//
//   kPair          is true if there are just two `vectors`.
//   kMayScale      is false if the addends never have scalars.
//   scaled()       says whether they have now.
//   ForEach(work)  calls work(n, vector, scalar) for each addend, and perhaps for some more of -0.
//   Table()        gives them in memory, to the rare paths, which read single elements.

#ifndef TRUESUM_KERNELS_ARITHMETIC_ADDENDS_H_
#define TRUESUM_KERNELS_ARITHMETIC_ADDENDS_H_

#include "kernels/arithmetic/formats.h"
#include "kernels/machine/machine.h"

namespace truesum {

// The scalars of a sum, which lie `stride` floats apart. Without any, each is 1.
struct Scalars {
  const float* first = nullptr;
  int64_t stride = 1;

  TRUESUM_INLINE float operator[](int n) const { return first != nullptr ? first[n * stride] : 1; }
};

// `count` vectors in memory, `stride_bytes` apart.
struct AddendTable {
  static constexpr int kMost = 16;  // The tries in registers are compiled for up to so many.
  static constexpr bool kMayScale = true;

  const void* first;
  int64_t stride_bytes;
  int count;
  Scalars scalars = {};

  // Returns element i of addend n.
  template <class Element>
  TRUESUM_INLINE Element At(int n, int i) const {
    return reinterpret_cast<const Element*>(static_cast<const char*>(first) + n * stride_bytes)[i];
  }
  TRUESUM_INLINE float ScalarAt(int n) const { return scalars[n]; }
};

// This is read like an AddendTable, but all of its shape is constant.
template <int kCount, bool kScalable>
struct CopiedAddends {
  static constexpr int kMost = kCount;
  static constexpr bool kMayScale = kScalable;
  static constexpr int count = kCount;  // NOLINT(readability-identifier-naming): as in AddendTable.

  Vector vectors[kCount];
  float scalars[kMayScale ? kCount : 1];

  template <class Element>
  TRUESUM_INLINE Element At(int n, int i) const {
    return reinterpret_cast<const Element*>(vectors + n)[i];
  }
  TRUESUM_INLINE float ScalarAt(int n) const { return kMayScale ? scalars[n] : 1; }
};

// The vectors from `count` on must be -0, because adding those of a 16-bit type costs a GPU less
// than a branch for each would. Their scalars must be 1, as all must unless the sum is scaled.
template <int kWidth, bool kScalable>
struct AddendsInRegisters {
  static constexpr bool kPair = kWidth == 2;
  static constexpr bool kMayScale = kScalable;

  const Vector (&vectors)[kWidth];
  const float (&scalars)[kWidth];
  int count;
  bool has_scalars;

  TRUESUM_INLINE bool scaled() const { return kMayScale && has_scalars; }

  template <class Format, class Work>
  TRUESUM_INLINE void ForEach(Work work) const {
    TRUESUM_UNROLL
    for (int n = 0; n < kWidth; ++n) {
      if ((kLockstepThreads == 1 || (Format::kPerWord != 2 && n > kWidth / 2)) && n >= count)
        return;
      work(n, vectors[n], scalars[n]);
    }
  }

  // The table is a copy, made word by word, so that the addends themselves stay in registers.
  TRUESUM_INLINE auto Table() const {
    CopiedAddends<kWidth, kMayScale> copy;
    TRUESUM_UNROLL
    for (int n = 0; n < kWidth; ++n) {
      TRUESUM_UNROLL
      for (int i = 0; i < 4; ++i) copy.vectors[n].words[i] = vectors[n].words[i];
      if constexpr (kMayScale) copy.scalars[n] = scalars[n];
    }
    return copy;
  }
};

// Up to kMaxAddends. load(n) gives the table's n-th vector, with zeros for what lies past its end.
template <class ItsTable, class Load>
struct AddendsInMemory {
  static constexpr bool kPair = false;
  static constexpr bool kMayScale = true;

  ItsTable table;
  Load load;

  TRUESUM_INLINE bool scaled() const { return table.scalars.first != nullptr; }

  template <class Format, class Work>
  TRUESUM_INLINE void ForEach(Work work) const {
    constexpr int kAtOnce = kLockstepThreads > 1 ? 8 : 1;
    for (int done = 0; done < table.count; done += kAtOnce) {
      Vector vectors[kAtOnce];
      TRUESUM_UNROLL
      for (int i = 0; i < kAtOnce; ++i)
        vectors[i] = done + i < table.count ? load(done + i) : Repeat(Format::kIdentityWord);
      TRUESUM_UNROLL
      for (int i = 0; i < kAtOnce; ++i)
        work(done + i, vectors[i], done + i < table.count ? table.ScalarAt(done + i) : 1);
    }
  }

  TRUESUM_INLINE ItsTable Table() const { return table; }
};

template <class Table, class Load>
TRUESUM_INLINE AddendsInMemory<Table, Load> InMemory(const Table& table, Load load) {
  return {table, load};
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ARITHMETIC_ADDENDS_H_
