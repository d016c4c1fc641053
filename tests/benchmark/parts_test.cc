#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <future>
#include <random>
#include <sstream>

#include "command/cases/options.h"
#include "command/measure/measurement.h"
#include "command/measure/thresholds.h"
#include "command/output/output.h"
#include "command/ranks/socket_world.h"
#include "tests/support/rational.h"

namespace truesum::bench {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Options Parse(std::vector<std::string> flags, int ranks = 4) {
  flags.insert(flags.begin(), "bench");
  std::ostringstream out;
  return ParseOptions(flags, ranks, out).value();
}

TEST(Options, TakesAnNcclTestsCommandLine) {
  const Options options = Parse({"-b", "8", "-e", "64", "-f", "2",        "-g", "1",   "-n", "7",
                                 "-w", "0", "-c", "0",  "-d", "bfloat16", "-o", "avg", "-G", "3"});
  EXPECT_THAT(options.sizes, ElementsAre(8, 16, 32, 64));
  EXPECT_EQ(options.iterations, 7);
  EXPECT_EQ(options.graph_launches, 3);
  EXPECT_FALSE(options.check);
  ASSERT_EQ(options.series.size(), 2);
  EXPECT_EQ(options.series[1].op, Op::kAvg);
}

TEST(Options, ReadsSizesAndNodes) {
  EXPECT_THAT(Parse({"--sizes", "2,1k,1.5MiB,2.5G"}).sizes,
              ElementsAre(2, 1024, 3 << 19, size_t{5} << 29));
  EXPECT_THAT(Parse({"-b", "1K", "-e", "3K", "-i", "1K"}).sizes, ElementsAre(1024, 2048, 3072));
  EXPECT_THAT(Parse({"--nodes", "2x2"}).node_of_rank, ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(Parse({"--nodes", "3+1"}).node_of_rank, ElementsAre(0, 0, 0, 1));
}

TEST(Options, TakesTheNamesOfTypesThatTheSettingsTake) {
  const auto types = [](const char* list) {
    std::vector<Type> chosen;
    for (const Series& series : Parse({"--collective", "reduce", "-d", list}).series)
      chosen.push_back(series.type);
    return chosen;
  };
  EXPECT_THAT(types("FP32, bf16 half"), ElementsAre(Type::kBf16, Type::kFp16, Type::kFp32));
  EXPECT_THAT(types("fp8"), ElementsAre(Type::kFp8E4m3, Type::kFp8E5m2));
  for (const Type type : types("all")) EXPECT_THAT(types(Name(type).c_str()), ElementsAre(type));
}

TEST(Options, NamesTheMistake) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> mistakes = {
      {{"-b", "0"}, "-b takes sizes"},    {{"-e", "1X"}, "'1X'"},
      {{"--sizes", "9999G"}, "'9999G'"},  {{"-b", "2M", "-e", "1M"}, "above"},
      {{"-i", "2"}, "too many sizes"},    {{"-f", "1"}, "--stepfactor"},
      {{"-n", "-1"}, "--iters"},          {{"-o", "max"}, "max"},
      {{"-d", "double"}, "bfloat16"},     {{"--nodes", "2x3"}, "needs 6 ranks"},
      {{"--nodes", "4+0"}, "'4+0'"},      {{"--no_eager", "-G", "0"}, "nothing to time"},
      {{"--frobnicate"}, "--frobnicate"}, {{"--between_products", "-G", "0"}, "nothing to time"}};
  for (const auto& mistake : mistakes) {
    EXPECT_THAT([&] { Parse(mistake.first); },
                ThrowsMessage<UsageError>(HasSubstr(mistake.second)));
  }
}

TEST(CountFor, FillsTheSizeWithoutPassingIt) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test repeats.
  for (int trial = 0; trial < 10000; ++trial) {
    Series series;
    series.collective = static_cast<Collective>(random() % 2);
    series.layout = random() % 2 == 0 ? Layout::kAligned : Layout::kOdd;
    const int ranks = 1 + static_cast<int>(random() % 16);
    const size_t bytes = 2 + (random() >> random() % 32);
    const size_t step = series.collective == Collective::kAllReduce ? 2 : 2 * ranks;
    const size_t count = CountFor(series, bytes, ranks);
    ASSERT_GE(count, 1);
    ASSERT_LE(count * step, std::max(bytes, step));
    ASSERT_GT((count + 9) * step, bytes);
    ASSERT_TRUE(series.layout != Layout::kOdd || count % 2 == 1);
  }
}

Row TimedRow(size_t bytes, const std::vector<double>& times_us) {
  Row row;
  row.bytes = bytes;
  for (const double time_us : times_us) {
    Result result;
    result.algorithm = kForcedAlgorithms[row.results.size()].name;
    result.graph_us = time_us;
    row.results.push_back(result);
  }
  return row;
}

TEST(BestThresholds, FindsTheCrossingsWithinTheScratch) {
  std::vector<Row> rows = {TimedRow(1, {1, 2, 3}), TimedRow(2, {2, 3, 4}), TimedRow(4, {5, 4, 5}),
                           TimedRow(8, {9, 7, 6})};
  EXPECT_EQ(BestThresholds(rows).one_shot_bytes, 2);
  EXPECT_EQ(BestThresholds(rows).two_shot_bytes, 4);
  rows[1].results[0].algorithm = "pipeline";
  EXPECT_EQ(BestThresholds(rows).one_shot_bytes, 1);
}

TEST(MakePattern, ExpectsWhatTheOracleGives) {
  int series_count = 0;
  for (int type = 0; type < test::kFloatTypeCount; ++type) {
    for (const Data data : {Data::kNormal, Data::kGradient, Data::kSlowPath, Data::kCancellation}) {
      // bf16 gets every op and rank count, and the other types take turns.
      for (int turn = 0; turn < (type == 0 ? 9 : 1); ++turn, ++series_count) {
        const int ranks = std::array{1, 3, 6}[series_count / 3 % 3];
        const Series series = {
            {}, static_cast<Op>(series_count % 3), data, {}, static_cast<Type>(type)};
        SCOPED_TRACE(fmt::format("{} ranks, {}", ranks, Title(series)));
        std::vector<Pattern> patterns(ranks);
        for (int rank = 0; rank < ranks; ++rank) patterns[rank] = MakePattern(series, rank, ranks);
        const test::Values32 scalars(series.op == Op::kScaled ? ranks : 0, ScalarOf(series.type));
        test::Values32 addends(ranks);
        for (size_t i = 0; i < kPeriod; i += series.plain() ? 1 : 5) {
          for (int rank = 0; rank < ranks; ++rank) addends[rank] = patterns[rank].input[i];
          ASSERT_EQ(patterns[0].expected[i],
                    test::RationalSum(test::kFloatTypes[type], addends, scalars,
                                      series.op == Op::kAvg ? ranks : 1))
              << i;
        }
      }
    }
  }
}

// One rank, whose correct result is a copy of its input, over more than a period.
class Verification : public testing::Test {
 protected:
  Result MeasureSide(const std::function<void(const Call&)>& run,
                     Side::Kind kind = Side::Kind::kPeer) {
    const auto device = MakeHostDevice();
    device->Load(MakePattern({}, 0, 1));
    const Buffers buffers = {device->Allocate(row_.bytes), device->Allocate(row_.bytes)};
    SocketWorld world(0, 1, {});
    return Measure(Parse({"-n", "1"}), world, *device, {"side", "", kind, buffers, run}, row_, {});
  }

  static void Copy(const Call& call) { memcpy(call.recv, call.send, 2 * call.count); }

  const Row row_ = {{}, 200000, 100000, 1, {}};
};

TEST_F(Verification, PassesRightResults) {
  const Result result = MeasureSide(Copy);
  EXPECT_EQ(result.errors->elements, row_.count);
  EXPECT_EQ(result.errors->misrounded, 0);
  EXPECT_EQ(result.errors->RmsRelative(), 0);
}

TEST_F(Verification, OneWrongBitFailsOnlyAnExactAlgorithm) {
  Result result = MeasureSide([](const Call& call) {
    Copy(call);
    static_cast<uint16_t*>(call.recv)[call.count - 1] ^= 1;
  });
  EXPECT_EQ(result.errors->misrounded, 1);
  EXPECT_EQ(FindFault(row_, result), "");
  result.algorithm = "pipeline";
  EXPECT_EQ(FindFault(row_, result), "1 of 100000 elements are wrong");
}

TEST_F(Verification, AnEarlierCallsResultDoesNotCount) {
  const Result result = MeasureSide([first = true](const Call& call) mutable {
    if (std::exchange(first, false)) Copy(call);
  });
  EXPECT_EQ(result.errors->misrounded, row_.count);
  EXPECT_THAT(FindFault(row_, result), HasSubstr("not finite"));
}

TEST_F(Verification, TruesumsSideMustReachTruesum) {
  EXPECT_THAT([&] { MeasureSide(Copy, Side::Kind::kTruesum); },
              ThrowsMessage<std::runtime_error>(HasSubstr("did not see")));
}

TEST(Communicator, ReachesTruesumByOneEntryAndNcclByTheOther) {
  const NcclLibrary library("tests/fake_nccl/libnccl.so.2");
  SocketWorld world(0, 1, {});
  Communicator comm(library, world, nullptr);
  const Buffer window = comm.AllocateWindow(2 * sizeof(uint16_t));
  auto* data = static_cast<uint16_t*>(window.get());
  for (const Collective collective :
       {Collective::kAllReduce, Collective::kReduceScatter, Collective::kReduce}) {
    const Call call = {collective, Op::kSum, data, data + 1, 1, 1};
    const Witness witness;
    data[0] = 0x3F80;
    comm.ReduceWithNccl(call);
    EXPECT_EQ(data[1], data[0]);
    EXPECT_EQ(witness.Algorithm(), "");
    data[0] = 0x4000;
    comm.ReduceWithTruesum(call);
    EXPECT_EQ(data[1], data[0]);
    EXPECT_EQ(witness.Algorithm(), "copy");
  }
  comm.ReduceWithTruesum(
      {Collective::kAllReduce, Op::kScaled, data, data + 1, 1, 1, Type::kBf16, 0x4040});
  EXPECT_EQ(data[1], 0x40C0);  // 2 times 3.
  comm.CheckHealth();
}

TEST(SocketWorld, GathersInRankOrderAndNamesALostRank) {
  int first[2];
  int second[2];
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, first), 0);
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, second), 0);
  SocketWorld root(0, 3, {first[0], second[0]});
  const auto gather = [](int rank, int socket) {
    return SocketWorld(rank, 3, {socket}).AllGather(10 * rank);
  };
  auto at_second = std::async(std::launch::async, gather, 2, second[1]);
  auto at_first = std::async(std::launch::async, gather, 1, first[1]);
  for (const std::vector<int>& all : {root.AllGather(0), at_first.get(), at_second.get()}) {
    EXPECT_THAT(all, ElementsAre(0, 10, 20));
  }
  close(first[1]);
  EXPECT_THAT([&] { root.Barrier(); },
              ThrowsMessage<std::runtime_error>(HasSubstr("rank 1 is gone")));
}

TEST(Stress, CatchesASumThatUsesAnEarlierCallsData) {
  const Options options = Parse({"--stress", "1"}, 1);
  SocketWorld world(0, 1, {});
  const std::unique_ptr<Device> device = MakeHostDevice();
  const Row row = {{}, 512, 256, 1, {}};
  device->Load(MakePattern(row.series, 0, 1));
  for (const bool stale : {false, true}) {
    std::vector<char> staged(row.bytes);
    // Even a stale copy would be right, were it not for the calls on other data.
    device->Fill(staged.data(), row.count);
    const auto run = [&](const Call& call) {
      device->Copy(call.recv, stale ? staged.data() : call.send, row.bytes);
      device->Copy(staged.data(), call.send, row.bytes);
    };
    const Buffers buffers = {device->Allocate(row.bytes), device->Allocate(row.bytes), false};
    const Side side = {"copy", "", Side::Kind::kPeer, buffers, run};
    std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): the test repeats.
    uint64_t wrong = 0;
    for (int draw = 0; draw < 5; ++draw) {
      const Result result = VerifyUnderStress(options, world, *device, side, row, random);
      wrong += result.errors.value_or(Errors()).misrounded;
    }
    EXPECT_EQ(wrong > 0, stale);
  }
}

}  // namespace
}  // namespace truesum::bench
