// truesum_run: every type, collective and op, on every algorithm.

#include "tests/api/fixture.h"
#include "tests/api/typed.h"

namespace truesum::test {
namespace {

constexpr size_t kMostBytes = 256 << 10;

using Types = RanksTest;

// In atomic mode, exact calls and atomic ones take turns in the same staging buffer.
TEST_P(Types, AreRightInAnyMixture) {
  OnTeam([&](Member& member) {
    const Rank& rank = member.rank();
    const auto memory = member.Allocate(3 * kMostBytes, route().team_buffers);
    for (int step = 0; step < 2 * kTypedKinds; ++step) {
      TypedSpec spec =
          MixedTypedSpec(step + 2 * kTypedKinds * route().name.size(), rank.size, kMostBytes);
      spec.small_integers =
          route().IsAtomic() && spec.type <= TRUESUM_FP16 && spec.op != kScaledSum;
      if (!route().team_buffers) spec.offset = spec.offset * (rank.index + 1) % 16;
      TypedCall call(spec, rank.index, rank.size, rank.device, memory);
      ASSERT_TRUE(Succeeded(RunOn(member, Describe(call))));
      ASSERT_TRUE(call.Right());
    }
    rank.Barrier();
  });
}

INSTANTIATE_ON_BOTH(Types, "default", "one_shot", "two_shot", "pipeline", "direct", "atomic_native",
                    "atomic_direct", "host_one_shot", "host_two_shot", "host_pipeline");

using Tiers = PeersTest;

// Returns whether the table of kernels has a specialised row for such a call.
bool IsSpecialised(const TypedSpec& spec, int ranks, bool pipeline) {
  const bool scaled = spec.op == kScaledSum;
  if (spec.type == TRUESUM_BF16 && !scaled) return true;
  if (spec.type == TRUESUM_FP32 && pipeline) return ranks <= 8;
  const bool has_row = spec.type == TRUESUM_BF16 || (spec.type <= TRUESUM_FP32 && !scaled);
  return has_row && (spec.offset == 0 || pipeline) && ranks <= 8;
}

TEST_P(Tiers, AreChosenAsTheTableSaysAndAreRight) {
  OnTeam([&](Member& member) {
    const Rank& rank = member.rank();
    const size_t slice_bytes = rank.device == kHost ? 256 : 16 << 10;
    const auto memory = member.Allocate(3 * slice_bytes * rank.size + 4096, route().team_buffers);
    for (int step = 0; step < 3 * kTypedKinds; ++step) {
      TypedSpec spec = MixedTypedSpec(step, rank.size, kMostBytes);
      spec.count = slice_bytes / kFloatTypes[spec.type].bytes *
                   (spec.collective == kScattered ? 1 : rank.size);
      spec.offset = step < 2 * kTypedKinds ? 0 : 1;
      TypedCall call(spec, rank.index, rank.size, rank.device, memory);
      // Ranks that are threads share the counters.
      rank.Barrier();
      const uint64_t before[] = {Counter("calls.specialised"), Counter("calls.generic"),
                                 Counter("calls.pipeline")};
      rank.Barrier();
      // Blocks hand their tiles over to wait for a late rank.
      if (step % 7 == rank.index) SleepMs(1);
      ASSERT_TRUE(Succeeded(RunOn(member, Describe(call))));
      ASSERT_TRUE(call.Right());
      const bool pipeline = Counter("calls.pipeline") != before[2];
      const bool specialised =
          IsSpecialised(spec, rank.size, pipeline) && route().name != "host_one_shot";
      const char* other = specialised ? "calls.generic" : "calls.specialised";
      EXPECT_EQ(Counter(other), before[specialised ? 1 : 0]) << other << " at step " << step;
    }
    rank.Barrier();
    EXPECT_EQ(Counter("calls.specialised") + Counter("calls.generic"), Counter("calls.taken"));
    rank.Barrier();
  });
}

INSTANTIATE_ON_BOTH(Tiers, "one_shot", "two_shot", "pipeline", "direct", "host_one_shot");

using TypesInLamportBuffers = Types;

// A word of all ones is the sentinel. In E4M3, the word next to it holds the number -448.
TEST_P(TypesInLamportBuffers, TakeNoBitPatternForTheSentinel) {
  OnTeam([&](Member& member) {
    const Rank& rank = member.rank();
    const GuardedBuffer buffer(member.Allocate(GuardedBuffer::BytesFor(512), false), rank.device,
                               512);
    for (int type = 0; type < kFloatTypeCount; ++type) {
      const FloatType& format = kFloatTypes[type];
      for (const uint32_t word : {0xFFFFFFFFU, 0xFFFFFFFEU, 0xFEFFFFFFU}) {
        uint32_t words[2] = {};  // What this rank adds, and what it must get.
        for (int shift = 0; shift < 32; shift += 8 * format.bytes) {
          const uint32_t element = word >> shift & (format.sign() | format.nan());
          words[0] |= (rank.IsLast() ? element : format.sign()) << shift;
          words[1] |= RationalSum(format, {element}) << shift;
        }
        const auto filled = [](uint32_t with) {
          return Repeat({static_cast<uint16_t>(with), static_cast<uint16_t>(with >> 16)}, 512);
        };
        buffer.Write(filled(words[0]));
        ASSERT_TRUE(Succeeded(RunOn(
            member, {sizeof(truesum_call), TRUESUM_ALL_REDUCE, type, TRUESUM_SUM, 0, buffer.data(),
                     buffer.data(), size_t{1024} / format.bytes, nullptr, 0, nullptr, 0})));
        EXPECT_EQ(buffer.Read(), filled(words[1])) << format.name << ", word " << word;
      }
    }
    rank.Barrier();
  });
}

INSTANTIATE_ON_BOTH(TypesInLamportBuffers, "one_shot", "two_shot", "host_one_shot");

class TypesAmongPeers : public Types {
 protected:
  void SetUp() override {
    if (RankCount() < 2) GTEST_SKIP() << "needs two ranks";
    Types::SetUp();
  }
};

TEST_P(TypesAmongPeers, KeepEachCallsScalarsWhenARankIsLateAndCountersWrap) {
  OnRanks([&](const Rank& rank) {
    Member member(rank, route());
    constexpr uint64_t kCalls = 40;  // The count of scaled sums wraps after 32.
    std::vector<TypedCall> calls;
    calls.reserve(kCalls);
    for (uint64_t seed = 0; seed < kCalls; ++seed)
      calls.push_back(Prepare(member, {TRUESUM_FP32, seed % 2 == 0 ? kToAll : kToRoot, kScaledSum,
                                       300, 1, false, 0, 6 * seed + 1}));
    for (size_t i = 0; i < calls.size(); ++i) {
      if (i % (rank.size + 1) == static_cast<size_t>(rank.index)) SleepMs(3);
      const truesum_call call = Describe(calls[i]);
      ASSERT_TRUE(Succeeded(truesum_run(member.team(), &call, member.stream())));
      memset(calls[i].scalar(), 0, sizeof(float));  // The call has copied it.
    }
    ASSERT_TRUE(Succeeded(member.Finish()));
    for (const TypedCall& call : calls) EXPECT_TRUE(call.Right());
    rank.Barrier();
  });
}

TEST_P(TypesAmongPeers, ReportRanksThatDisagree) {
  const TypedSpec usual = {TRUESUM_FP16, kToRoot, kScaledSum};
  const std::pair<TypedSpec, const char*> others[] = {
      {{TRUESUM_BF16, kToRoot, kScaledSum}, "bf16"},
      {{TRUESUM_FP16, kToRoot, kPlainSum}, "op sum"},
      {{TRUESUM_FP16, kToRoot, kScaledSum, 100, 1}, "root 1"}};
  OnRanks([&](const Rank& rank) {
    for (const auto& [other, word] : others) {
      Member member(rank, route());
      TypedCall call = Prepare(member, rank.IsLast() ? other : usual);
      EXPECT_TRUE(
          FailedWith(RunOn(member, Describe(call)), TRUESUM_MISMATCH, {word, "fp16", "root 0"}));
      // On a GPU, data is summed while other threads compare the calls.
      if (rank.device == kHost || route().name == "pipeline") {
        EXPECT_TRUE(call.AllNan());
      }
      rank.Barrier();
    }
  });
}

INSTANTIATE_ON_BOTH(TypesAmongPeers, "one_shot", "two_shot", "pipeline", "host_two_shot");

using TypedArguments = RanksTest;

TEST_P(TypedArguments, ThatAreBadNameTheCauseAndLeaveTheTeamUsable) {
  OnTeam([&](Member& member) {
    TypedCall call = Prepare(member, {TRUESUM_FP32, kToRoot, kScaledSum, 100, 0, true});
    const auto refuses = [&](const char* word, auto change) {
      truesum_call bad = Describe(call);
      change(bad);
      EXPECT_TRUE(FailedWith(RunOn(member, bad), TRUESUM_INVALID_ARGUMENT, {word}));
    };
    EXPECT_TRUE(FailedWith(truesum_run(member.team(), nullptr, nullptr), TRUESUM_INVALID_ARGUMENT,
                           {"call is null"}));
    refuses("call.size", [](truesum_call& bad) { bad.size = 0; });
    refuses("type 5", [](truesum_call& bad) { bad.type = 5; });
    refuses("op -1", [](truesum_call& bad) { bad.op = -1; });
    refuses("collective 3", [](truesum_call& bad) { bad.collective = 3; });
    refuses("scale", [](truesum_call& bad) { bad.scale = nullptr; });
    refuses("root -1", [](truesum_call& bad) { bad.root = -1; });
    refuses("root", [&](truesum_call& bad) { bad.root = member.rank().size; });
    refuses("4-byte", [&](truesum_call& bad) { bad.send = call.send() + 2; });
    EXPECT_TRUE(Succeeded(RunOn(member, Describe(call))));
    EXPECT_TRUE(call.Right());
    TypedCall plain = Prepare(member, {});
    EXPECT_TRUE(Succeeded(RunOn(member, Describe(plain))));
    EXPECT_TRUE(plain.Right());
    member.rank().Barrier();
  });
}

INSTANTIATE_ON_BOTH(TypedArguments, "default");

}  // namespace
}  // namespace truesum::test
