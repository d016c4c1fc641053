// Bad arguments get an error that names the cause, and leave the team usable.

#include <algorithm>
#include <limits>

#include "tests/api/fixture.h"

namespace truesum::test {
namespace {

testing::AssertionResult Refused(truesum_status status, std::initializer_list<std::string> words) {
  return FailedWith(status, TRUESUM_INVALID_ARGUMENT, words);
}

using Arguments = RanksTest;

TEST_P(Arguments, OfCollectivesAreChecked) {
  OnTeam([](Member& member) {
    const Rank& rank = member.rank();
    const GuardedBuffer memory(member.Allocate(8192, false), rank.device, 2048);
    uint16_t* send = memory.data() + 512;
    uint16_t* recv = memory.data();
    truesum_team* team = member.team();
    void* stream = member.stream();
    constexpr size_t kMost = std::numeric_limits<size_t>::max();
    for (const truesum_collective collective : kCollectives) {
      const Call call{collective, 16};
      SCOPED_TRACE(call);
      EXPECT_TRUE(Refused(call.Issue(nullptr, send, recv, stream), {"team", "null"}));
      EXPECT_TRUE(Refused(call.Issue(team, nullptr, recv, stream), {"send", "null"}));
      EXPECT_TRUE(Refused(call.Issue(team, send, nullptr, stream), {"rec", "null"}));
      char* odd = reinterpret_cast<char*>(send) + 1;
      EXPECT_TRUE(Refused(call.Issue(team, odd, recv, stream), {"align"}));
      EXPECT_TRUE(Refused(call.Issue(team, send, send + 1, stream), {"overlap"}));
      EXPECT_TRUE(Refused(call.Issue(team, send, send - 15, stream), {"overlap"}));
      for (const truesum_op op : {-1, 2, 77}) {
        EXPECT_TRUE(Refused(Call{collective, 16, op}.Issue(team, send, recv, stream),
                            {"op", std::to_string(op)}));
      }
      for (const size_t count : {kMost, kMost / 2 + 1}) {
        EXPECT_TRUE(Refused(Call{collective, count}.Issue(team, send, send, stream), {"count"}));
      }
      EXPECT_TRUE(Succeeded(Call{collective, 0}.Issue(team, nullptr, nullptr, stream)));
    }
    if (rank.size > 1) {
      const size_t wraps = kMost / 2 / rank.size + 1;
      EXPECT_TRUE(
          Refused(truesum_reduce_scatter(team, send, recv, wraps, TRUESUM_SUM, stream), {"count"}));
      uint16_t* wrong_slice = send + 16 * ((rank.index + 1) % rank.size);
      EXPECT_TRUE(Refused(truesum_reduce_scatter(team, send, wrong_slice, 16, TRUESUM_SUM, stream),
                          {"overlap"}));
    }
    EXPECT_EQ(memory.Read(), Elements(memory.size(), kPoison));
    // Buffers that touch do not overlap.
    EXPECT_TRUE(Succeeded(truesum_all_reduce(team, send, send + 16, 16, TRUESUM_SUM, stream)));
    EXPECT_TRUE(member.Check(Call{TRUESUM_ALL_REDUCE, 100}));
  });
}

TEST_P(Arguments, OfOtherFunctionsAreChecked) {
  OnTeam([](Member& member) {
    truesum_team* team = member.team();
    const char* name = nullptr;
    uint64_t value = 0;
    void* buffer = nullptr;
    EXPECT_TRUE(Refused(truesum_team_status(nullptr), {"null"}));
    EXPECT_TRUE(Refused(truesum_team_abort(nullptr), {"null"}));
    EXPECT_TRUE(Succeeded(truesum_team_destroy(nullptr)));
    EXPECT_TRUE(Refused(truesum_team_algorithm(team, 5, 1, &name), {"collective"}));
    EXPECT_TRUE(Refused(truesum_team_algorithm(team, TRUESUM_ALL_REDUCE, 1, nullptr), {"null"}));
    EXPECT_TRUE(Refused(truesum_counter("calls.oneshot", &value), {"calls.oneshot"}));
    EXPECT_TRUE(Refused(truesum_counter(nullptr, &value), {"null"}));
    EXPECT_TRUE(Refused(truesum_counter("calls.taken", nullptr), {"null"}));
    EXPECT_TRUE(Refused(truesum_buffer_alloc(nullptr, 64, &buffer), {"null"}));
    EXPECT_TRUE(Refused(truesum_buffer_alloc(team, 64, nullptr), {"null"}));
    EXPECT_TRUE(Refused(truesum_buffer_free(team, &value), {"buffer"}));
    EXPECT_NE(truesum_buffer_alloc(team, std::numeric_limits<size_t>::max(), &buffer),
              TRUESUM_SUCCESS);
    if (member.rank().size > 1) {
      EXPECT_TRUE(
          FailedWith(truesum_buffer_alloc(team, member.rank().IsLast() ? 1234 : 5678, &buffer),
                     TRUESUM_MISMATCH, {"1234", "5678"}));
      EXPECT_TRUE(Refused(truesum_buffer_alloc(team, member.rank().index == 1 ? 0 : 64, &buffer),
                          {"rank 1", "0 bytes"}));
    }
    EXPECT_TRUE(member.Check(Call{TRUESUM_ALL_REDUCE, 100}));
  });
}

INSTANTIATE_ON_BOTH(Arguments, "default");

int Alone(void* /*context*/, const void* mine, void* all, size_t bytes) {
  std::copy_n(static_cast<const char*>(mine), bytes, static_cast<char*>(all));
  return 0;
}

int Broken(void* /*context*/, const void* /*mine*/, void* /*all*/, size_t /*bytes*/) { return 42; }

TEST(HostCreate, ChecksItsArguments) {
  truesum_team* team = nullptr;
  const auto create = [&](int rank, int size, int device, truesum_allgather_fn allgather) {
    return truesum_team_create(rank, size, device, allgather, nullptr, nullptr, &team);
  };
  EXPECT_TRUE(Refused(create(-1, 1, kHost, Alone), {"rank", "-1"}));
  EXPECT_TRUE(Refused(create(2, 2, kHost, Alone), {"rank", "2"}));
  EXPECT_TRUE(Refused(create(0, 0, kHost, Alone), {"size"}));
  EXPECT_TRUE(Refused(create(0, 1, -2, Alone), {"device", "-2"}));
  EXPECT_TRUE(Refused(create(0, 2, kHost, nullptr), {"allgather"}));
  EXPECT_TRUE(FailedWith(create(0, 17, kHost, Broken), TRUESUM_UNSUPPORTED, {"16", "17"}));
  EXPECT_TRUE(FailedWith(create(0, 2, kHost, Broken), TRUESUM_SYSTEM_ERROR, {"allgather"}));
  EXPECT_TRUE(FailedWith(create(0, 1, 4096, Alone),
                         GpuCount() == 0 ? TRUESUM_CUDA_ERROR : TRUESUM_INVALID_ARGUMENT,
                         {"CUDA"}));
  EXPECT_TRUE(
      Refused(truesum_team_create(0, 1, kHost, Alone, nullptr, nullptr, nullptr), {"null"}));
  const truesum_options zeroed{};
  EXPECT_TRUE(Refused(truesum_team_create(0, 1, kHost, Alone, nullptr, &zeroed, &team), {"size"}));
  EXPECT_EQ(team, nullptr);

  const truesum_options defaults = TRUESUM_OPTIONS_INITIALIZER;
  EXPECT_TRUE(Succeeded(truesum_team_create(0, 1, kHost, Alone, nullptr, &defaults, &team)));
  EXPECT_TRUE(Succeeded(truesum_team_destroy(team)));
}

using TeamSettings = PeersTest;

TEST_P(TeamSettings, AreReadAsPeopleTypeThem) {
  OnRanks([](const Rank& rank) {
    for (const char* size : {"1536", "1.5K", " 1.5 KiB ", "1.5kb"}) {
      const Member member(rank, {}, {std::string("TRUESUM_ONE_SHOT_BYTES=") + size});
      ASSERT_EQ(member.Thresholds(TRUESUM_ALL_REDUCE, 1000), std::vector<size_t>{768}) << size;
    }
    for (const auto& [mode, algorithm] : {std::pair(" Atomic ", "atomic_cas"),
                                          {"", "one_shot"},
                                          {"FP32", "one_shot"},
                                          {"audit", "one_shot"},
                                          {"off", "one_shot"}}) {
      Member member(rank, {}, {std::string("TRUESUM_MODE=") + mode});
      ASSERT_EQ(member.Algorithm(TRUESUM_ALL_REDUCE, 8), algorithm) << mode;
    }
  });
}

TEST_P(TeamSettings, ABadValueListsTheGoodOnes) {
  OnRanks([](const Rank& rank) {
    Team team = NoTeam();
    EXPECT_TRUE(FailedWith(CreateTeam(rank, {"TRUESUM_MODE=exatc"}, team), TRUESUM_INVALID_SETTING,
                           {"TRUESUM_MODE", "exatc", "exact", "fp32", "atomic", "audit", "off"}));
    EXPECT_TRUE(FailedWith(CreateTeam(rank, {"TRUESUM_MODE"}, team), TRUESUM_INVALID_SETTING,
                           {"TRUESUM_MODE"}));
    EXPECT_TRUE(FailedWith(CreateTeam(rank, {"ONE_SHOT_BYTES=0"}, team), TRUESUM_INVALID_SETTING,
                           {"TRUESUM_ONE_SHOT_BYTES?"}));
    EXPECT_EQ(team, nullptr);
  });
}

TEST_P(TeamSettings, ABadValueOnOneRankFailsAll) {
  OnRanks([](const Rank& rank) {
    Team team = NoTeam();
    const char* setting = rank.IsLast() ? "TRUESUM_TIMEOUT=soon" : "TRUESUM_TIMEOUT=30s";
    EXPECT_TRUE(FailedWith(CreateTeam(rank, {setting}, team), TRUESUM_INVALID_SETTING,
                           {"TRUESUM_TIMEOUT", "soon"}));
    EXPECT_EQ(team, nullptr);
  });
}

TEST_P(TeamSettings, ThatDifferShowBothValues) {
  OnRanks([](const Rank& rank) {
    for (const auto& [name, usual, other] : {std::tuple("TRUESUM_MODE", "exact", "atomic"),
                                             {"TRUESUM_ONE_SHOT_BYTES", "1234", "5678"},
                                             {"TRUESUM_TWO_SHOT_BYTES", "1234", "5678"}}) {
      Team team = NoTeam();
      const std::string setting = std::string(name) + "=" + (rank.IsLast() ? other : usual);
      EXPECT_TRUE(
          FailedWith(CreateTeam(rank, {setting}, team), TRUESUM_MISMATCH, {name, usual, other}));
    }
  });
}

INSTANTIATE_ON_HOST(TeamSettings, "default");

}  // namespace
}  // namespace truesum::test
