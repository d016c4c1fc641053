// Adds up rows of coded node sums, and rounds once.
//
// A warp takes one run of every row. Where a block has fewer runs left than warps, as it soon has
// with many nodes, several warps divide a run's rows and merge their totals.

#ifndef TRUESUM_KERNELS_NETWORK_CODED_SUMS_H_
#define TRUESUM_KERNELS_NETWORK_CODED_SUMS_H_

#include "kernels/arithmetic/exact_sum.h"
#include "kernels/network/decoder.h"
#include "kernels/network/overflow.h"

namespace truesum {

// The method is the one that SumOfRows asks for.
class CodedSums {
 public:
  static TRUESUM_INLINE void Run(const NetworkJob& job, bool sound) {
    Block block = Block::Mine();
    bool fit = true;
    for (int n = block.thread; n < job.incoming_rows; n += block.threads)
      fit &= IncomingHeader(job, n).overflow_words == 0;
    // Overflow is slow anyway, and a block that does all the work need not make others wait for it.
    if (!Block::Sync(fit)) {
      if (block.index != 0) return;
      block = block.Alone();
      sound = sound && FetchOverflow(job);
    }
    if (sound) return AddUpRuns(job, block);
    ForEachItem(block, job.row.vectors, [&](uint32_t vector) {
      Store(SumAt(job, int64_t{vector} * kVectorBytes), Repeat(NanWord(job.node.operation.type)));
    });
  }

 private:
  struct Totals {
    Compensated sums[kGroupElements];
    Specials specials;
  };
  struct Rounded {
    Vector parts[2];
    uint32_t unproven;
  };

  static TRUESUM_RARE bool FetchOverflow(const NetworkJob& job) {
    for (int n = 0; n < job.incoming_rows; ++n) {
      const RowHeader& header = IncomingHeader(job, n);
      if (!Overflow(job, header.number).Fetch(header.leader, n, header.overflow_words))
        return false;
    }
    return true;
  }

  static TRUESUM_INLINE void Open(const NetworkJob& job, int row, uint32_t run,
                                  PerLane<GroupDecoder>& groups) {
    const RowHeader& header = IncomingHeader(job, row);
    const auto* index = reinterpret_cast<const RunEntry*>(&header + 1);
    const RunEntry entry = index[run];
    GroupDecoder::Open(entry, RunAt(job, index, row, entry.place), job.node.operation.type,
                       job.row.element_bytes, header.scalar, groups);
  }

  static TRUESUM_INLINE void AddUpRuns(const NetworkJob& job, const Block& block) {
    const uint32_t share = (job.row.runs() + block.blocks - 1) / block.blocks;
    const uint32_t wanted_end = (block.index + 1) * share;
    const uint32_t end = wanted_end < job.row.runs() ? wanted_end : job.row.runs();
    int ways = 1;  // So many warps divide a run's rows.
    uint32_t at_once = block.Warps();
    for (uint32_t first = block.index * share; first < end; first += at_once) {
      for (; at_once > end - first && 2 * ways <= job.incoming_rows; at_once /= 2) ways *= 2;
      const int way = block.Warp() >> (63 - CountLeadingZeros(at_once));
      const uint32_t run = first + (block.Warp() & (at_once - 1));
      PerLane<Totals> totals;
      ForEachLane([&](int lane) {
        totals[lane].specials = {};
        TRUESUM_UNROLL
        for (Compensated& sum : totals[lane].sums) sum = {-0.0F, {0, 0}};
      });
      for (int row = way; run < end && row < job.incoming_rows; row += ways) {
        PerLane<GroupDecoder> groups;
        Open(job, row, run, groups);
        ForEachLane([&](int lane) {
          groups[lane].AddTo(totals[lane].sums);
          totals[lane].specials.Add(groups[lane].specials());
        });
      }
      if constexpr (kLockstepThreads > 1) Merge(block, ways, totals[0]);
      if (way == 0 && run < end)
        WithFormat(job.node.operation.type,
                   [&](auto format) { Finish<decltype(format)>(job, run, totals); });
    }
  }

  // Leaves the totals in the first of the ways.
  static TRUESUM_INLINE void Merge(const Block& block, int ways, Totals& totals) {
    TRUESUM_SHARED Totals
        passed[kBlockThreads / 2];  // NOLINT(bugprone-dynamic-static-initializers)
    for (int half = block.threads / 2; ways > 1; ways /= 2, half /= 2) {
      if (block.thread >= half && block.thread < 2 * half) passed[block.thread - half] = totals;
      Block::Sync(true);
      if (block.thread < half) {
        TRUESUM_UNROLL
        for (int i = 0; i < kGroupElements; ++i) totals.sums[i].Add(passed[block.thread].sums[i]);
        totals.specials.Add(passed[block.thread].specials);
      }
      Block::Sync(true);
    }
  }

  template <class Format>
  static TRUESUM_INLINE_ON_GPU Rounded Round(const Totals& totals, const Divisor& divisor) {
    Rounded rounded = {};
    if constexpr (Format::kPerWord == 1) {
      rounded.unproven = CompensatedSum(totals.sums).Round(divisor, &rounded.parts[0]) |
                         CompensatedSum(totals.sums + 4).Round(divisor, &rounded.parts[1]) << 4;
    } else {
      // An odd float is no rounding boundary times the divisor, unless that takes all 24 bits.
      const bool to_odd = divisor.value <= kMaxAddends / 2;
      BoundedSum<Format> bounded;
      TRUESUM_UNROLL
      for (int i = 0; i < kGroupElements; ++i) {
        const auto [head, errors] = totals.sums[i];
        Bounds& bounds = bounded.bounds[i];
        bounds = {AddToOdd(head, errors.lower), AddToOdd(head, errors.upper)};
        if (!to_odd) bounds = {AddDown(head, errors.lower), AddUp(head, errors.upper)};
        // Adding zeros would turn a sum of negative zeros positive.
        if (errors.lower == 0 && errors.upper == 0) bounds = {head, head};
        if (!std::isfinite(bounds.lower - bounds.upper)) rounded.unproven |= 1U << i;
      }
      rounded.unproven |= bounded.Round(divisor, &rounded.parts[0]);
    }
    return rounded;
  }

  template <class Format>
  static TRUESUM_INLINE void Finish(const NetworkJob& job, uint32_t run, PerLane<Totals>& totals) {
    constexpr int kElementBytes = sizeof(typename Format::Element);
    constexpr int kPartBytes = kElementBytes == 1 ? kGroupElements : kVectorBytes;
    PerLane<Rounded> rounded;
    PerLane<Specials> specials;
    ForEachLane([&](int lane) {
      rounded[lane] = Round<Format>(totals[lane], job.node.operation.divisor);
      specials[lane] = totals[lane].specials;
    });
    if (MostOverLanes([&](int n) { return rounded[n].unproven | specials[n].any(); }) != 0)
      rounded = Settle(job, run, rounded, specials);
    ForEachLane([&](int lane) {
      TRUESUM_UNROLL
      for (int part = 0; part * kPartBytes < kGroupElements * kElementBytes; ++part) {
        Cursor<> to = SumAt(job, int64_t{run} * kRunElements * kElementBytes +
                                     PartOffset(kElementBytes, lane, part));
        if (to.bytes_left > kPartBytes) to.bytes_left = kPartBytes;
        Store(to, rounded[lane].parts[part]);
      }
    });
  }

  // Sets the results that are special, and computes the unproven ones again in integers.
  static TRUESUM_RARE PerLane<Rounded> Settle(const NetworkJob& job, uint32_t run,
                                              PerLane<Rounded> rounded,
                                              PerLane<Specials> specials) {
    const auto set = [&](int lane, int i, auto element_of) {
      WithFormat(job.node.operation.type, [&](auto format) {
        using Element = typename decltype(format)::Element;
        reinterpret_cast<Element*>(rounded[lane].parts)[i] = element_of(format);
      });
    };
    for (int i = 0; i < kGroupElements; ++i) {
      const auto unproven = [&](int lane) { return rounded[lane].unproven >> i & 1; };
      ForEachLane([&](int lane) {
        const float special = specials[lane].At(i);
        if (special != 0)
          set(lane, i, [&](auto format) { return FromFloat<decltype(format)>(special); });
      });
      if (MostOverLanes(unproven) == 0) continue;
      PerLane<ProductSum> sums;
      for (int row = 0; row < job.incoming_rows; ++row) {
        PerLane<GroupDecoder> groups;
        Open(job, row, run, groups);
        ForEachLane([&](int lane) {
          if (unproven(lane) == 0) return;
          groups[lane].ForEachTerm(
              i, [&](float value, float scalar) { sums[lane].Add(BitsOfFloat(value), scalar); });
        });
      }
      ForEachLane([&](int lane) {
        if (unproven(lane) == 0) return;
        if (specials[lane].At(i) != 0) sums[lane].Add(BitsOfFloat(specials[lane].At(i)), 1);
        set(lane, i, [&](auto format) {
          typename decltype(format)::Element result = 0;
          sums[lane].template Round<decltype(format)>(job.node.operation.divisor, &result);
          return result;
        });
      });
    }
    return rounded;
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_CODED_SUMS_H_
