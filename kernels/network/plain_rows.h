// Makes and adds up rows of addends, and of node sums in fp32.

#ifndef TRUESUM_KERNELS_NETWORK_PLAIN_ROWS_H_
#define TRUESUM_KERNELS_NETWORK_PLAIN_ROWS_H_

#include "kernels/network/node_sum.h"
#include "kernels/network/share.h"

namespace truesum {

// The methods are those that Scatter asks for.
class PlainRows {
 public:
  TRUESUM_INLINE explicit PlainRows(const Share& share) : share_(share) {}

  TRUESUM_INLINE void Make() const {
    const NetworkJob& job = share_.job();
    if (job.row.kind != RowKind::kAddends)
      return WithFormat(job.node.operation.type, [&](auto format) { AddUp<decltype(format)>(); });
    for (int member = 0; member < share_.members(); ++member) {
      CopyItems(
          Block::Mine(), share_.items(), [&](uint32_t item) { return share_.Addend(member, item); },
          [&](uint32_t item, const Vector& v) {
            char* data = share_.Row(item / job.row.vectors, member) + sizeof(RowHeader);
            StoreStaging(data + item % job.row.vectors * sizeof(Vector), v);
          });
    }
  }

  TRUESUM_INLINE float ScalarOfRow(int n) const { return share_.ScalarOf(n); }
  static TRUESUM_INLINE void Finish(uint32_t /*number*/) {}

 private:
  template <class Format>
  TRUESUM_INLINE void AddUp() const {
    constexpr int kAtOnce = kLockstepThreads > 1 ? 4 : 1;
    const int members = share_.members();
    const uint32_t vectors = share_.job().row.vectors;
    float scalars[kMaxPeerRanks];
    TRUESUM_NO_UNROLL
    for (int member = 0; member < kMaxPeerRanks; ++member)
      scalars[member] = member < members ? share_.ScalarOf(member) : 1;
    ForEachItem(Block::Mine(), share_.items(), [&](uint32_t item) {
      BoundedSum<Format> sum;
      for (int done = 0; done < members; done += kAtOnce) {
        Vector addends[kAtOnce];
        TRUESUM_UNROLL
        for (int i = 0; i < kAtOnce; ++i) {
          addends[i] =
              done + i < members ? share_.Addend(done + i, item) : Repeat(Format::kIdentityWord);
        }
        TRUESUM_UNROLL
        for (int i = 0; i < kAtOnce; ++i) sum.Add(addends[i], scalars[done + i]);
      }
      auto* sums = reinterpret_cast<Vector*>(share_.Row(item / vectors) + sizeof(RowHeader)) +
                   item % vectors * Format::kPerWord;
      TRUESUM_UNROLL
      for (int i = 0; i < Format::kPerWord; ++i) {
        const auto word = [&](int k) { return BitsOfFloat(sum.bounds[4 * i + k].upper); };
        StoreStaging(sums + i, {{word(0), word(1), word(2), word(3)}});
      }
      const uint32_t hard = HardElements(sum);
      if (hard != 0) AmendHard<Format>(share_.job(), item, hard, scalars, sums->words);
    });
  }

  template <class Format>
  static TRUESUM_RARE void AmendHard(const NetworkJob& job, uint32_t item, uint32_t hard,
                                     const float* scalars, uint32_t* sums) {
    using Element = typename Format::Element;
    const Share share(job);
    Vector addends[kMaxPeerRanks];
    TRUESUM_NO_UNROLL
    for (int n = 0; n < share.members(); ++n) addends[n] = share.Addend(n, item);
    TRUESUM_NO_UNROLL
    for (int i = 0; i < kPerVector<Element>; ++i) {
      if ((hard >> i & 1) == 0) continue;
      const Element* first = reinterpret_cast<const Element*>(addends) + i;
      sums[i] =
          BitsOfFloat(NodeSum<Format>(first, kPerVector<Element>, share.members(), {scalars}));
    }
  }

  const Share& share_;
};

// The method is the one that SumOfRows asks for.
template <class Format>
class PlainSums {
 public:
  static TRUESUM_INLINE void Run(const NetworkJob& job, bool sound) {
    ForEachItem(Block::Mine(), job.row.vectors, [&](uint32_t vector) {
      Store(SumAt(job, int64_t{vector} * kVectorBytes),
            sound ? AddUp(job, vector) : Repeat(Format::kNanWord));
    });
  }

 private:
  using Element = typename Format::Element;
  static constexpr int kElements = kPerVector<Element>;

  static TRUESUM_INLINE const Vector* Data(const NetworkJob& job, int n) {
    return reinterpret_cast<const Vector*>(&IncomingHeader(job, n) + 1);
  }

  static TRUESUM_INLINE Vector AddUp(const NetworkJob& job, uint32_t vector) {
    if (job.row.kind == RowKind::kNodeSums) return SumOfNodeSums(job, vector);
    const Scalars scalars = {job.node.operation.scaled ? &IncomingHeader(job, 0).scalar : nullptr,
                             job.stride / 4};
    const AddendTable table = {Data(job, 0) + vector, job.stride, job.incoming_rows, scalars};
    const auto load = [&](int n) { return LoadStaging(Data(job, n) + vector); };
    return ExactSum(OneFormat<Format>(), InMemory(table, load), job.node.operation.divisor);
  }

  static TRUESUM_INLINE Vector SumOfNodeSums(const NetworkJob& job, uint32_t vector) {
    constexpr int kAtOnce = kLockstepThreads > 1 ? 8 / Format::kPerWord : 1;
    double totals[kElements];
    TRUESUM_UNROLL
    for (double& total : totals) total = -0.0;
    for (int done = 0; done < job.incoming_rows; done += kAtOnce) {
      Vector loaded[kAtOnce][Format::kPerWord];
      TRUESUM_UNROLL
      for (int n = 0; n < kAtOnce; ++n) {
        TRUESUM_UNROLL
        for (int i = 0; i < Format::kPerWord; ++i) {
          loaded[n][i] = done + n < job.incoming_rows
                             ? LoadStaging(Data(job, done + n) + vector * Format::kPerWord + i)
                             : Repeat(kFloatSignBit);
        }
      }
      TRUESUM_UNROLL
      for (int n = 0; n < kAtOnce; ++n) {
        TRUESUM_UNROLL
        for (int i = 0; i < kElements; ++i) totals[i] += FloatOfBits(loaded[n][i / 4].words[i % 4]);
      }
    }
    Vector sum = {};
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i) {
      const uint32_t element = RoundTotal<Format>(totals[i], job.node.operation.divisor.value);
      sum.words[i / Format::kPerWord] |= element << i % Format::kPerWord * 8 * sizeof(Element);
    }
    return sum;
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_PLAIN_ROWS_H_
