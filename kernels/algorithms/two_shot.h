// Two shots, for a medium all-reduce. Ranks mail their addends to each slice's owner, and the owner
// mails the sum back. That takes two latencies. With S bytes on n ranks, a rank sends 2S(n-1)/n.

#ifndef TRUESUM_KERNELS_ALGORITHMS_TWO_SHOT_H_
#define TRUESUM_KERNELS_ALGORITHMS_TWO_SHOT_H_

#include "kernels/protocol/mailbox.h"

namespace truesum {

template <class Format, int kWidth>
struct TwoShot {
  static TRUESUM_INLINE void Run(const Job& job) {
    FetchShares<Format, kWidth>(job);
    WithMailboxes<Format, kWidth, Spread::kDivide>(job, [](auto&& mail) {
      mail.SendAddends();
      mail.Reduce(Block::Mine().thread, [&](uint32_t place, const Vector& sum) {
        mail.Send(mail.kSums, place, [&](int) { return sum; });
        mail.template Write<0, 1>(place, [&](int) { return sum; });
      });
      mail.ForEachPlace([&](uint32_t place) {
        Vector sums[kWidth];
        if (kLockstepThreads == 1) Fill(sums, 0);  // GCC cannot see that Receive sets them.
        if (!mail.Receive(mail.kSums, place, sums)) return;
        mail.template Write<1, kWidth>(place, [&](int d) { return sums[d]; });
        mail.Empty(mail.kSums, place);
      });
      mail.FinishOrPoison();
    });
  }
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_ALGORITHMS_TWO_SHOT_H_
