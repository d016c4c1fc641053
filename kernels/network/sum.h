// The second stage of a sum across nodes, in which an owner adds up its rows. If any of them is
// from another call, or from a leader that has given up, all its sums are NaN.

#ifndef TRUESUM_KERNELS_NETWORK_SUM_H_
#define TRUESUM_KERNELS_NETWORK_SUM_H_

#include "kernels/network/node.h"
#include "kernels/network/node_sum.h"

namespace truesum {

template <class Format>
class SumOfRows {
 public:
  static TRUESUM_INLINE void Run(const NetworkJob& job) {
    const bool sound = CheckHeaders(job);
    char* travelling = job.sums + (job.turn - job.first_turns[job.position]) * job.sums_stride;
    if (job.sums != nullptr || job.node.receives) {
      ForEachItem(job.row.vectors, [&](uint32_t vector) {
        const Vector sum = sound ? SumAt(job, vector) : Repeat(Format::kNanWord);
        if (job.sums == nullptr)
          return StoreResult(job.node.sum(), OffsetOf(job, job.turn, vector), sum);
        StoreStaging(travelling + vector * sizeof(Vector), sum);
      });
    }
    if (Block::Mine().index != 0 || Block::Mine().thread != 0) return;
    Count(job, &Counts::summed);
    if (job.last) Count(job, &Counts::ended);
  }

 private:
  using Element = typename Format::Element;
  static constexpr int kElements = kPerVector<Element>;

  static TRUESUM_INLINE const char* Row(const NetworkJob& job, int n) {
    return job.incoming + n * job.stride;
  }
  static TRUESUM_INLINE const RowHeader& Header(const NetworkJob& job, int n) {
    return *reinterpret_cast<const RowHeader*>(Row(job, n));
  }
  static TRUESUM_INLINE const Vector* Data(const NetworkJob& job, int n) {
    return reinterpret_cast<const Vector*>(Row(job, n) + sizeof(RowHeader));
  }

  // Only the first row of a message is sure to lie where this rank expects it, so the first row
  // that is wrong is the one to report.
  static TRUESUM_INLINE bool CheckHeaders(const NetworkJob& job) {
    const Block block = Block::Mine();
    const Signature& mine = job.node.signature;
    // NCCL may deliver an earlier piece's row for a leader whose transfer has been aborted.
    const uint32_t number = Header(job, job.first_own_row).number;
    const auto right = [&](int n) {
      const RowHeader& header = Header(job, n);
      return header.number != 0 && header.number == number &&
             header.signature.words[0] == mine.words[0] &&
             header.signature.words[1] == mine.words[1];
    };
    const bool going = !SeesStop(job) && LoadRelaxed(&job.state->troubled) == 0;
    bool sound = going;
    for (int n = block.thread; n < job.incoming_rows; n += block.threads) sound &= right(n);
    if (Block::Sync(sound)) return true;
    for (int n = 0; going && block.index == 0 && block.thread == 0 && n < job.incoming_rows; ++n) {
      if (right(n)) continue;
      StoreRelaxed(&job.state->troubled, uint32_t{1});
      job.progress->mine = mine;
      job.progress->theirs = Header(job, n);
      StoreRelease(&job.progress->troubled, uint32_t{1});  // Pairs with the host's acquire.
      break;
    }
    return false;
  }

  static TRUESUM_INLINE Vector SumAt(const NetworkJob& job, uint32_t vector) {
    if constexpr (sizeof(Element) == 2) {
      if (job.row.kind == RowKind::kCompact) return SumOfCompact(job, vector);
    }
    if (job.row.kind == RowKind::kNodeSums) return SumOfNodeSums(job, vector);
    const Scalars scalars = {job.node.operation.scaled ? &Header(job, 0).scalar : nullptr,
                             job.stride / 4};
    const AddendTable table = {Data(job, 0) + vector, job.stride, job.incoming_rows, scalars};
    const auto load = [&](int n) { return LoadStaging(Data(job, n) + vector); };
    return ExactSum(OneFormat<Format>(), InMemory(table, load), job.node.operation.divisor);
  }

  // Calls work(floats, marks) with each row's node sums for one vector.
  template <class Work>
  static TRUESUM_INLINE void ForEachRow(const NetworkJob& job, uint32_t vector, Work work) {
    constexpr int kAtOnce = kLockstepThreads > 1 ? 8 / Format::kPerWord : 1;
    for (int done = 0; done < job.incoming_rows; done += kAtOnce) {
      Vector loaded[kAtOnce][Format::kPerWord];
      uint32_t marks[kAtOnce];
      TRUESUM_UNROLL
      for (int n = 0; n < kAtOnce; ++n) {
        const bool present = done + n < job.incoming_rows;
        TRUESUM_UNROLL
        for (int i = 0; i < Format::kPerWord; ++i) {
          loaded[n][i] = present ? LoadStaging(Data(job, done + n) + vector * Format::kPerWord + i)
                                 : Repeat(kFloatSignBit);
        }
        marks[n] = present ? Marks(job, done + n, vector) : 0;
      }
      TRUESUM_UNROLL
      for (int n = 0; n < kAtOnce; ++n) {
        float floats[kElements];
        TRUESUM_UNROLL
        for (int i = 0; i < kElements; ++i) floats[i] = FloatOfBits(loaded[n][i / 4].words[i % 4]);
        work(floats, marks[n]);
      }
    }
  }

  static TRUESUM_INLINE uint32_t Marks(const NetworkJob& job, int n, uint32_t vector) {
    if (job.row.kind != RowKind::kCompact) return 0;
    return static_cast<uint8_t>(Row(job, n)[job.row.marks_offset() + vector]);
  }

  static TRUESUM_INLINE Vector SumOfNodeSums(const NetworkJob& job, uint32_t vector) {
    double totals[kElements];
    TRUESUM_UNROLL
    for (double& total : totals) total = -0.0;
    ForEachRow(job, vector, [&](const float (&floats)[kElements], uint32_t /*marks*/) {
      TRUESUM_UNROLL
      for (int i = 0; i < kElements; ++i) totals[i] += floats[i];
    });
    Vector sum = {};
    TRUESUM_UNROLL
    for (int i = 0; i < kElements; ++i) {
      const uint32_t element = RoundTotal<Format>(totals[i], job.node.operation.divisor.value);
      sum.words[i / Format::kPerWord] |= element << i % Format::kPerWord * 8 * sizeof(Element);
    }
    return sum;
  }

  static TRUESUM_INLINE Vector SumOfCompact(const NetworkJob& job, uint32_t vector) {
    BoundedSum<Format> sum;
    uint32_t unproven = 0;
    ForEachRow(job, vector, [&](const float (&floats)[kElements], uint32_t marks) {
      TRUESUM_UNROLL
      for (int i = 0; i < kElements; ++i) sum.bounds[i].Add(floats[i]);
      unproven |= marks;
    });
    Vector result;
    unproven |= sum.Round(job.node.operation.divisor, &result);
    return __builtin_expect(unproven == 0, 1) ? result
                                              : SettleCompact(job, vector, result, unproven);
  }

  // Which hard elements have got an entry depends on the timing of the leader's threads. So if a
  // row has more of them than room, all count as having none, and the results stay repeatable.
  static TRUESUM_RARE Vector SettleCompact(const NetworkJob& job, uint32_t vector, Vector result,
                                           uint32_t unproven) {
    return Replace<Element>(result, unproven, [&](int i) -> Element {
      const int addends = job.row.entry_elements;
      // Calls work(sum, entry) for each row. One of the two stands for the node.
      bool overflows = false;
      const auto for_each_row = [&](auto work) {
        TRUESUM_NO_UNROLL
        for (int n = 0; n < job.incoming_rows; ++n) {
          const uint32_t bits = Data(job, n)[2 * vector + i / 4].words[i % 4];
          const bool hard = (Marks(job, n, vector) >> i & 1) != 0;
          overflows |= hard && Header(job, n).hard > job.row.room();
          const auto* room =
              reinterpret_cast<const Element*>(Row(job, n) + job.row.entries_offset());
          const uint32_t number = bits - kFirstEntry;
          work(FloatOfBits(bits),
               hard && number < job.row.room() ? room + number * addends : nullptr);
        }
      };
      ProductSum terms;
      for_each_row([&](float sum, const Element* entry) {
        if (entry == nullptr) return terms.Add(BitsOfFloat(sum), 1);
        TRUESUM_NO_UNROLL
        for (int n = 0; n < addends; ++n) terms.Add(BitsOfFloat(ToFloat<Format>(entry[n])), 1);
      });
      Element exact = 0;
      terms.Round<Format>(job.node.operation.divisor, &exact);
      if (!overflows) return exact;

      AddToCount(&job.progress->inexact, 1);
      double total = -0.0;
      for_each_row([&](float sum, const Element* entry) {
        total += entry == nullptr ? sum : NodeSum<Format>(entry, 1, addends, {});
      });
      return job.strict ? Format::kNan
                        : RoundTotal<Format>(total, job.node.operation.divisor.value);
    });
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_SUM_H_
