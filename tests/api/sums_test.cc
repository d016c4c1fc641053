// The results of both collectives, on every algorithm.

#include <algorithm>
#include <cfenv>
#include <set>

#include "tests/api/fixture.h"
#include "tests/support/float_environment.h"

namespace truesum::test {
namespace {

// Calls `check` with both collectives and both ops, until it fails.
testing::AssertionResult ForEachKind(size_t count,
                                     const std::function<testing::AssertionResult(Call)>& check) {
  for (const truesum_collective collective : kCollectives) {
    for (const truesum_op op : kOps) {
      testing::AssertionResult result = check({collective, count, op});
      if (!result) return result;
    }
  }
  return testing::AssertionSuccess();
}

// Rank r holds addends[r], or 0 past their end, in every element; each element starts one rank on.
Values Rotating(const Rank& rank, Elements addends, float result) {
  addends.resize(rank.size);
  return {Repeat(addends, rank.size, rank.index), {ToBf16(result)}};
}

bool HasNativeAtomics(int device) {
  int major = 0;
  if (device != kHost) {
    CHECK_CUDA(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  }
  return major >= 9;
}

std::string ExpectedAlgorithm(const Member& member, truesum_collective collective) {
  std::string route = member.route().name;
  if (route.rfind("host_", 0) == 0) route.erase(0, 5);
  if (member.rank().size == 1) return "copy";
  if (member.route().IsAtomic()) {
    const bool native = route != "atomic_cas" && HasNativeAtomics(member.rank().device);
    return native ? "atomic_native" : "atomic_cas";
  }
  if (route == "two_shot" && collective == TRUESUM_REDUCE_SCATTER) return "pipeline";
  return route == "default" ? "one_shot" : route;
}

using EveryRoute = RanksTest;

TEST_P(EveryRoute, CountersShowTheAlgorithmThatRan) {
  OnTeam([](Member& member) {
    const Rank& rank = member.rank();
    for (const truesum_collective collective : kCollectives) {
      const Call call{collective, 8};
      const std::string algorithm = ExpectedAlgorithm(member, collective);
      const std::string kind = collective == TRUESUM_ALL_REDUCE ? "all_reduce" : "reduce_scatter";
      const auto read = [&] {
        rank.Barrier();
        std::vector<uint64_t> values;
        for (const std::string& name : {algorithm, kind, std::string("taken")}) {
          values.push_back(Counter("calls." + name));
          values.push_back(Counter("bytes." + name));
        }
        rank.Barrier();
        return values;
      };
      std::vector<uint64_t> expected = read();
      for (size_t i = 0; i < expected.size(); ++i) {
        expected[i] += rank.per_process * (i % 2 == 0 ? 1 : 2 * call.InputCount(rank.size));
      }
      ASSERT_TRUE(member.Check(call));
      ASSERT_EQ(read(), expected) << algorithm << ", " << call;
      if (!member.route().team_buffers) {
        ASSERT_EQ(member.Algorithm(collective, call.count), algorithm);
      }
    }
  });
}

TEST_P(EveryRoute, HandlesTails) {
  OnTeam([](Member& member) {
    for (const size_t count : {0, 1, 2, 7, 8, 9, 63, 257, 4096, 8191, 40001}) {
      ASSERT_TRUE(ForEachKind(count, [&](Call call) {
        call.in_place = (count % 3 == 0) == (call.op == TRUESUM_SUM);
        return member.Check(call);
      }));
    }
  });
}

TEST_P(EveryRoute, HandlesAlignmentsThatDifferByRank) {
  OnTeam([](Member& member) {
    for (size_t offset = 0; offset < 8; ++offset) {
      ASSERT_TRUE(ForEachKind(offset % 2 == 0 ? 1024 : 3 + 700 * offset, [&](Call call) {
        call.in_place = call.op == kOps[offset / 2 % 2];
        call.send_offset = offset;
        call.recv_offset = 7 - offset;
        return member.Check(call);
      }));
    }
  });
}

// Whole warps, and tiles of several, take paths of their own when they are misaligned.
TEST_P(EveryRoute, HandlesEveryMisalignmentOfLongerMessages) {
  OnTeam([](Member& member) {
    const size_t step = member.rank().device == kHost ? 1024 : 32768;
    for (size_t offset = 0; offset < 8; ++offset) {
      for (const truesum_collective collective : kCollectives) {
        const size_t scale = collective == TRUESUM_ALL_REDUCE ? step : step / 8;
        Call call{collective, (offset + 1) * scale + offset % 2, kOps[offset / 4], offset % 3 == 0};
        call.send_offset = offset;
        call.recv_offset = 7 - offset;
        ASSERT_TRUE(member.Check(call));
      }
    }
  });
}

TEST_P(EveryRoute, HandlesMessagesOfManyTiles) {
  OnTeam([](Member& member) {
    const size_t input_count = member.rank().device == kHost ? 1'500'000 : 6'000'000;
    for (const truesum_collective collective : kCollectives) {
      Call call{collective, 0, kOps[collective], collective == TRUESUM_ALL_REDUCE};
      const std::vector<size_t> thresholds = member.Thresholds(collective, input_count);
      const bool is_shot = member.route().name.find("shot") != std::string::npos;
      call.count = input_count / call.Slices(member.rank().size) | 1;
      if (is_shot && !thresholds.empty()) call.count = thresholds.front();
      ASSERT_TRUE(member.Check(call));
    }
  });
}

TEST_P(EveryRoute, MeanOfOnesIsOne) {
  OnTeam([](Member& member) {
    for (const truesum_collective collective : kCollectives) {
      const Elements one = {ToBf16(1)};
      ASSERT_TRUE(member.Check(member.Prepare({collective, 999, TRUESUM_AVG}, {one, one})));
    }
  });
}

TEST_P(EveryRoute, KeepsUpWithARankThatLags) {
  OnTeam([](Member& member) {
    const Rank& rank = member.rank();
    std::vector<Job> jobs;
    for (int step = 0; step < 16; ++step) {
      Call call = MixedCall(rank, step);
      call.team_buffers = false;
      jobs.push_back(member.Prepare(call));
    }
    for (size_t step = 0; step < jobs.size(); ++step) {
      if (Hash(1, rank.index, step) % 8 == 0) SleepMs(1);
      ASSERT_TRUE(Succeeded(jobs[step].Issue(member.team(), member.stream())));
    }
    ASSERT_TRUE(Succeeded(member.Finish()));
    for (const Job& job : jobs) ASSERT_TRUE(job.Verify());
  });
}

INSTANTIATE_ON_BOTH(EveryRoute, );

using ExactRoute = RanksTest;

TEST_P(ExactRoute, MatchesTheOracleOnEveryPattern) {
  OnTeam([](Member& member) {
    for (const Pattern pattern : kPatterns) {
      ASSERT_TRUE(ForEachKind(4101, [&](const Call& call) {
        const uint64_t seed = Hash(call.collective, call.op, member.route().name.size());
        return member.Check(member.Prepare(call, Generate(member.rank(), call, pattern, seed)));
      })) << Name(pattern);
    }
  });
}

TEST_P(ExactRoute, RoundsOnceInAnyOrder) {
  const int ranks = RankCount();
  if (ranks < 3) GTEST_SKIP() << "needs three ranks";
  Elements ones(ranks, ToBf16(1));
  ones[0] = ToBf16(256);
  std::vector<std::pair<Elements, float>> cases = {
      {ones, 255 + ranks},  // 264 at 8 ranks.
      {{ToBf16(0x1p100F), ToBf16(1), ToBf16(-0x1p100F)}, 1}};
  if (ranks >= 4) cases.push_back({{ToBf16(0x1p30F), ToBf16(1), ToBf16(-0x1p30F), ToBf16(1)}, 2});
  OnTeam([&](Member& member) {
    for (const auto& [addends, sum] : cases) {
      for (const truesum_collective collective : kCollectives) {
        for (const size_t count : {1, 21, 2050}) {
          const Call call{collective, count, TRUESUM_SUM, false, count % 4};
          ASSERT_TRUE(member.Check(member.Prepare(call, Rotating(member.rank(), addends, sum))));
        }
      }
    }
  });
}

TEST_P(ExactRoute, TakesNoDataForASentinel) {
  OnTeam([](Member& member) {
    const Rank& rank = member.rank();
    for (const uint16_t bits : {0x0000, 0x8000, 0xFFFF, 0x7FFF}) {
      const Values values = {{bits}, {IsNan(bits) ? kNanBits : bits}};
      ASSERT_TRUE(ForEachKind(
          520, [&](const Call& call) { return member.Check(member.Prepare(call, values)); }));
    }
    // Each pattern twice, to fill a 32-bit word. The other ranks add -0, which changes nothing.
    Elements patterns(2 << 16);
    for (size_t i = 0; i < patterns.size(); ++i) patterns[i] = i / 2;
    Values values = {rank.IsLast() ? patterns : Elements{0x8000}, patterns};
    std::replace_if(values.results.begin(), values.results.end(), IsNan, kNanBits);
    for (const truesum_collective collective : kCollectives) {
      Call call{collective};
      call.count = patterns.size() / call.Slices(rank.size) + 1;
      ASSERT_TRUE(member.Check(member.Prepare(call, values)));
    }
  });
}

INSTANTIATE_ON_BOTH(ExactRoute, "one_shot", "two_shot", "pipeline", "direct", "host_two_shot");

using AtomicRoute = RanksTest;

// The sums that adding in some order, with a rounding each time, can give.
std::set<uint16_t> SumsInAnyOrder(Elements addends) {
  std::set<uint16_t> sums;
  std::sort(addends.begin(), addends.end());
  do {
    sums.insert(
        RoundedAtEveryHop(addends.data(), static_cast<int>(addends.size()), Reduction::kSum));
  } while (std::next_permutation(addends.begin(), addends.end()));
  return sums;
}

TEST_P(AtomicRoute, RoundsEachAdditionAndAgreesAcrossRanks) {
  OnTeam([](Member& member) {
    const Rank& rank = member.rank();
    constexpr size_t kPeriod = 509;
    const int adders = std::min(rank.size, 3);  // The others add -0.
    for (const Pattern pattern : {Pattern::kNormal, Pattern::kTies, Pattern::kSubnormals,
                                  Pattern::kSpecials, Pattern::kRandomBits}) {
      const Data data{pattern, adders};
      const Elements mine =
          rank.index < adders ? data.Input(rank.index, kPeriod) : Elements{0x8000};
      for (const truesum_collective collective : kCollectives) {
        const Call call{collective, kPeriod};
        const Job job = member.Prepare(call, {mine, {}});
        ASSERT_TRUE(Succeeded(member.Run(job)));
        const Elements result = job.Result();
        uint64_t digest = 0;
        for (size_t i = 0; i < kPeriod; ++i) {
          Elements addends(adders);
          for (int adder = 0; adder < adders; ++adder) addends[adder] = data.At(adder, i);
          ASSERT_EQ(SumsInAnyOrder(addends).count(result[i]), 1)
              << result[i] << " from " << testing::PrintToString(addends) << ", " << call;
          digest = Hash(digest, result[i], i);
        }
        if (collective == TRUESUM_ALL_REDUCE) {
          ASSERT_EQ(rank.Gather(digest), std::vector(rank.size, digest));
        }
      }
    }
  });
}

INSTANTIATE_ON_BOTH(AtomicRoute, "atomic_native", "atomic_cas", "atomic_direct");

using DefaultRoute = RanksTest;

TEST_P(DefaultRoute, BitsDoNotChangeAtAThreshold) {
  OnTeam([](Member& member) {
    for (const truesum_collective collective : kCollectives) {
      const std::vector<size_t> thresholds = member.Thresholds(collective, size_t{1} << 30);
      ASSERT_EQ(thresholds.empty(), member.rank().size == 1);
      const Values values = member.ValuesFor({collective, 1 << 20});
      for (const size_t threshold : thresholds) {
        for (const size_t count : {threshold, threshold + 1}) {
          ASSERT_TRUE(member.Check(member.Prepare({collective, count}, values)));
        }
      }
    }
  });
}

INSTANTIATE_ON_BOTH(DefaultRoute, "default");

using FloatEnvironment = RanksTest;

TEST_P(FloatEnvironment, NeitherChangesResultsNorIsChanged) {
  OnTeam([](Member& member) {
    for (const int rounding : {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
      for (const Pattern pattern : {Pattern::kTies, Pattern::kSubnormals, Pattern::kCancellation}) {
        ASSERT_TRUE(ForEachKind(333,
                                [&](const Call& call) {
                                  const Job job =
                                      member.Prepare(call, Generate(member.rank(), call, pattern));
                                  const OddFloatEnvironment environment(rounding);
                                  testing::AssertionResult result = member.Check(job);
                                  EXPECT_TRUE(environment.IsInForce());
                                  return result;
                                }))
            << Name(pattern) << ", rounding mode " << rounding;
      }
    }
  });
}

INSTANTIATE_ON_HOST(FloatEnvironment, "one_shot", "two_shot", "pipeline", "direct");

}  // namespace
}  // namespace truesum::test
