// The model of the traffic in docs/network.md, against truesum's counters.

#ifndef TRUESUM_TESTS_NCCL_NETWORK_MODEL_H_
#define TRUESUM_TESTS_NCCL_NETWORK_MODEL_H_

#include <algorithm>
#include <set>

#include "tests/nccl/harness.h"

namespace truesum::test {

// `nodes` has a letter for each rank's node. The larger of two calls has slices of `elements`,
// which must be whole runs of 256.
inline void ExpectTheBytesOfTheModel(const Member& member, const std::string& nodes,
                                     int64_t elements) {
  const std::string mode = Environment("TRUESUM_MODE");
  const int64_t n = member.size;
  const auto distinct = static_cast<int64_t>(std::set(nodes.begin(), nodes.end()).size());
  const int64_t k = distinct == 1 ? n : distinct;  // In one node, each rank stands alone.
  const int64_t m = n / k;
  const bool alike = distinct == 1 || std::all_of(nodes.begin(), nodes.end(), [&](char node) {
                       return std::count(nodes.begin(), nodes.end(), node) * k == n;
                     });
  for (const int64_t slice : {int64_t{8}, elements}) {
    for (const Collective collective : {kAllReduce, kReduceScatter}) {
      const bool gathers = collective == kAllReduce;
      const Call call(member, {collective, static_cast<size_t>(gathers ? slice * n : slice)});
      const Tally tally;
      CHECK_NCCL(call.Run());
      EXPECT_TRUE(call.Right());
      const int64_t s = 2 * slice * n;
      EXPECT_EQ(tally["bytes.taken"], s);
      if (!alike) continue;
      const int64_t sent = tally["bytes.sent"];
      EXPECT_EQ(tally["bytes.sent_between_nodes"], distinct == 1 ? 0 : sent);
      const int64_t gather = gathers ? s * (k - 1) / n : 0;
      const int64_t node_sums = 2 * s * (k - 1) / n;
      if (m > 1 && (mode == "fp32" || mode == "atomic")) {
        EXPECT_EQ(tally["calls.node_sums"], 1);
        EXPECT_EQ(sent, node_sums + gather);
      } else if (gathers && (slice == 8 || tally["calls.exchange"] == 1)) {
        EXPECT_EQ(tally["calls.exchange"], 1);
        EXPECT_EQ(sent, s * (n - m));
      } else if (m > 1 && slice > 8) {
        EXPECT_EQ(tally["calls.compact"], 1);
        const int64_t bits = m > 4 ? 22 : (m > 2 ? 21 : 19);
        const int64_t spare =
            std::min(128 + slice * 3 / 4, std::max<int64_t>(4096 - slice / 16, 0));
        EXPECT_EQ(sent, (slice * bits / 8 + spare) * (k - 1) + gather);
        EXPECT_EQ(tally["calls.overflow"], 0);
      } else {
        EXPECT_EQ(tally["calls.chunked"], 1);
        EXPECT_EQ(sent, s * (n - m) / n + gather);
      }
    }
  }
}

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_NCCL_NETWORK_MODEL_H_
