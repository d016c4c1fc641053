// truesum_run with several addends a rank, and with a norm.

#include <cstddef>

#include "tests/api/fixture.h"
#include "tests/api/typed.h"
#include "tests/support/norm_case.h"

namespace truesum::test {
namespace {

constexpr int kMostAddends = 4096;

// An all-reduce with a norm. Its addends repeat, so that their sum costs little to check.
class NormCall {
 public:
  NormCall(Member& member, const NormSpec& spec, int addends)
      : tensors_(spec, [&](size_t count,
                           size_t offset) { return member.NewBuffer(count, offset, false); }),
        input_(member.NewBuffer(spec.count() * addends, spec.offset, false)),
        norm_(tensors_.norm()),
        call_{sizeof call_,
              TRUESUM_ALL_REDUCE,
              spec.type,
              TRUESUM_SUM,
              0,
              input_.data(),
              tensors_.output(),
              spec.count(),
              nullptr,
              static_cast<size_t>(addends),
              &norm_,
              /*late_next_kernel=*/static_cast<int>(spec.seed % 2)},
        sum_(spec.count()) {
    constexpr size_t kPeriod = 251;
    const FloatType& type = kFloatTypes[spec.type];
    const Rank& rank = member.rank();
    Elements input(input_.size());
    for (size_t i = 0; i < std::min(kPeriod, sum_.size()); ++i) {
      Values32 all(size_t{1} * rank.size * addends);
      for (size_t n = 0; n < all.size(); ++n) all[n] = Activation(type, spec.seed, n * kPeriod + i);
      const auto sum = static_cast<uint16_t>(RationalSum(type, all));
      for (size_t at = i; at < sum_.size(); at += kPeriod) {
        sum_[at] = sum;
        for (int k = 0; k < addends; ++k)
          input[k * sum_.size() + at] = all[rank.index * addends + k];
      }
    }
    input_.Write(input);
  }
  NormCall(const NormCall&) = delete;
  NormCall& operator=(const NormCall&) = delete;

  truesum_call& call() { return call_; }
  const NormCase& tensors() const { return tensors_; }

  testing::AssertionResult Right() const {
    if (!input_.GuardsIntact()) return testing::AssertionFailure() << "a stray write";
    if (call_.recv != call_.send) return tensors_.Right(sum_);
    return tensors_.Right(sum_, input_.Read(sum_.size(), 0));
  }

 private:
  NormCase tensors_;
  GuardedBuffer input_;
  truesum_norm norm_;
  truesum_call call_;
  Elements sum_;
};

using Layers = RanksTest;

// Plain calls come between, since they share the Lamport and staging buffers.
TEST_P(Layers, SumSeveralAddendsOfAnyTypeCollectiveAndOp) {
  OnTeam([&](Member& member) {
    const Rank& rank = member.rank();
    const size_t most_bytes = rank.device == kHost ? 32 << 10 : 1 << 20;
    const auto memory = member.Allocate(3 * most_bytes + 8192, route().team_buffers);
    for (int step = 0; step < kTypedKinds + 12; ++step) {
      const int addends = step < kTypedKinds ? 2 + step % 4 * (step % 3) : 2 << step % 2;
      TypedSpec spec =
          MixedTypedSpec(step + 100 * route().name.size(), rank.size, most_bytes / addends);
      spec.addends = addends;
      if (step >= kTypedKinds) {  // These are a layer's own, for the specialised kernels.
        spec = {
            TRUESUM_BF16, kToAll, kPlainSum, (most_bytes / 8) >> step / 2 % 6, 0, step % 3 == 0, 0,
            spec.seed,    false,  addends};
      }
      if (!route().team_buffers) spec.offset = spec.offset * (rank.index + 1) % 16;
      TypedCall call(spec, rank.index, rank.size, rank.device, memory);
      ASSERT_TRUE(Succeeded(RunOn(member, Describe(call))));
      ASSERT_TRUE(call.Right());
      if (step % 5 == 0) {
        ASSERT_TRUE(member.Check(MixedCall(rank, step)));
      }
    }
    rank.Barrier();
  });
}

TEST_P(Layers, TakeUpTo4096AddendsInAll) {
  OnTeam([&](Member& member) {
    const int most = kMostAddends / member.rank().size;
    for (const int addends : {most / 7, most}) {
      TypedCall call =
          Prepare(member, {addends % 3, addends == most ? kToAll : kScattered, kMean,
                           addends == most ? size_t{35} : 3, 0, false, 0, 3, false, addends});
      ASSERT_TRUE(Succeeded(RunOn(member, Describe(call))));
      ASSERT_TRUE(call.Right());
      truesum_call more = Describe(call);
      for (const size_t too_many : {most + size_t{1}, SIZE_MAX}) {
        more.addends = too_many;
        EXPECT_TRUE(FailedWith(RunOn(member, more), TRUESUM_UNSUPPORTED, {"addends", "4096"}));
      }
    }
    member.rank().Barrier();
  });
}

TEST_P(Layers, NormaliseToTheSameBitsFusedOrNot) {
  OnTeam([&](Member& member) {
    const Rank& rank = member.rank();
    constexpr size_t kColumns[] = {256, 2048, 100, 4096, 768, 8192, 576, 1280, 16384};
    const size_t most = rank.device == kHost ? 4096 : 300'000;
    const uint64_t fused = Counter("calls.fused_norm");
    for (uint64_t step = 0; step < (rank.device == kHost ? 12 : 36); ++step) {
      const uint64_t random = Hash(route().name.size(), 7, step);
      const size_t columns = kColumns[step % std::size(kColumns)];
      const bool odd = (random >> 8 & 3) == 0;
      const NormSpec spec = {
          (random >> 4 & 3) == 0 ? TRUESUM_FP16 : TRUESUM_BF16,
          1 + (random >> 32) % (1 + (most >> step % 4 * 2) / columns) * (step > 0 ? 1 : 0),
          columns,
          static_cast<Residual>(random % 4),
          odd ? size_t{1} * rank.index % 2 : 0,
          step};
      NormCall call(member, spec, step > 0 ? 1 << (random >> 16) % 3 : 1);
      if ((random >> 6 & 1) != 0) call.call().recv = const_cast<void*>(call.call().send);
      if (step % 5 == static_cast<size_t>(rank.index)) SleepMs(1);
      ASSERT_TRUE(Succeeded(RunOn(member, call.call())));
      ASSERT_TRUE(call.Right()) << ", " << call.call().addends << " addends, step " << step;
    }
    rank.Barrier();
    const bool fuses = rank.size > 1 && route().name.find("host") != 0 &&
                       route().name != "pipeline" && route().name != "direct";
    EXPECT_EQ(Counter("calls.fused_norm") > fused, fuses);
    rank.Barrier();
  });
}

INSTANTIATE_ON_BOTH(Layers, "default", "one_shot", "two_shot", "pipeline", "direct",
                    "atomic_native", "host_one_shot", "host_two_shot", "host_pipeline");

using LayersAmongPeers = PeersTest;

TEST_P(LayersAmongPeers, ReportRanksThatDisagree) {
  struct Other {
    int addends;
    size_t columns;
    const char* words;
  };
  OnRanks([&](const Rank& rank) {
    for (const Other& other : {Other{3, 512, "3 addends a rank"}, Other{2, 256, "256 columns"},
                               Other{2, 0, "512 columns"}}) {
      Member member(rank, route());
      const Other mine = rank.IsLast() ? other : Other{2, 512, ""};
      const size_t columns = mine.columns != 0 ? mine.columns : 512;
      NormCall call(member, {TRUESUM_BF16, 512 / columns, columns}, mine.addends);
      if (mine.columns == 0) call.call().norm = nullptr;
      EXPECT_TRUE(
          FailedWith(RunOn(member, call.call()), TRUESUM_MISMATCH, {other.words, "2 addends"}));
      rank.Barrier();
    }
  });
}

TEST_P(LayersAmongPeers, LeaveOnlyNanIfAPeerNeverComes) {
  OnRanks([&](const Rank& rank) {
    Member member(rank, route(), {"TRUESUM_TIMEOUT=0.2"});
    NormCall first(member, {TRUESUM_BF16, 2, 1024}, 2);
    rank.Barrier();
    if (!rank.IsLast()) {
      // A rank may first notice that a peer timed out, whose message it then quotes.
      const truesum_status status = RunOn(member, first.call());
      EXPECT_TRUE(FailedWith(status, status == TRUESUM_PEER_LOST ? status : TRUESUM_TIMED_OUT,
                             {"waiting for rank " + std::to_string(rank.size - 1)}));
      EXPECT_TRUE(first.tensors().AllNan());
    }
    rank.Barrier();
  });
}

INSTANTIATE_ON_BOTH(LayersAmongPeers, "one_shot", "two_shot", "pipeline");

using LayerArguments = RanksTest;

TEST_P(LayerArguments, ThatAreBadNameTheCauseAndLeaveTheTeamUsable) {
  OnTeam([&](Member& member) {
    NormCall good(member, {TRUESUM_BF16, 2, 256}, 2);
    const auto refuses = [&](truesum_status status, const char* words, auto change) {
      truesum_call bad = good.call();
      change(bad);
      EXPECT_TRUE(FailedWith(RunOn(member, bad), status, {words}));
    };
    const truesum_status invalid = TRUESUM_INVALID_ARGUMENT;
    refuses(invalid, "no multiple", [](truesum_call& bad) { --bad.count; });
    refuses(invalid, "only an all_reduce",
            [](truesum_call& bad) { bad.collective = TRUESUM_REDUCE; });
    refuses(TRUESUM_UNSUPPORTED, "not fp32", [](truesum_call& bad) { bad.type = TRUESUM_FP32; });
    refuses(invalid, "overlaps the output",
            [](truesum_call& bad) { bad.recv = bad.norm->new_residual; });
    refuses(invalid, "partly overlap", [](truesum_call& bad) {
      bad.recv = static_cast<uint16_t*>(const_cast<void*>(bad.send)) + bad.count;
    });
    EXPECT_TRUE(Succeeded(RunOn(member, good.call())));
    EXPECT_TRUE(good.Right());
    member.rank().Barrier();
  });
}

TEST_P(LayerArguments, AreNotReadFromAStructOfAnOlderHeader) {
  OnTeam([&](Member& member) {
    TypedCall call = Prepare(member, {});
    truesum_call older = Describe(call);
    older.size = offsetof(truesum_call, addends);
    older.addends = SIZE_MAX;
    EXPECT_TRUE(Succeeded(RunOn(member, older)));
    EXPECT_TRUE(call.Right());
    member.rank().Barrier();
  });
}

INSTANTIATE_ON_BOTH(LayerArguments, "default");

}  // namespace
}  // namespace truesum::test
