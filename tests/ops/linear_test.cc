// truesum_linear through the C API: its definition, and what its bits do not depend on.

#include <cmath>
#include <thread>

#include "tests/ops/fixture.h"
#include "tests/ops/layer.h"
#include "tests/support/float_environment.h"

namespace truesum::test {
namespace {

class Linears : public OpsTest {
 protected:
  // Bits 0, 1 and 2 of `misaligned` move x, weight and y by one element.
  static Elements Apply(const Layer& layer, bool separate = false, int misaligned = 0) {
    const GuardedBuffer x = Upload(layer.x, misaligned & 1);
    const GuardedBuffer weight = Upload(layer.weight, misaligned >> 1 & 1);
    const GuardedBuffer bias = Upload(layer.bias, 1);
    const GuardedBuffer y(device(), (separate ? layer.segments : 1) * layer.rows * layer.columns,
                          misaligned >> 2);
    const truesum_status status = Run([&](const truesum_where* where) {
      return truesum_linear(layer.type, x.data(), weight.data(),
                            separate || layer.bias.empty() ? nullptr : bias.data(), layer.rows,
                            layer.in_features(), layer.columns, layer.segments, separate, y.data(),
                            where);
    });
    EXPECT_EQ(status, TRUESUM_SUCCESS) << truesum_ops_last_error();
    EXPECT_TRUE(y.GuardsIntact());
    return y.Read();
  }

  // Calls check(layer, random) for seeded shapes, with each type and each kind of values.
  template <class Check>
  static void ForSeededLayers(uint64_t stream, Check check) {
    const size_t side = device() == kHost ? 40 : 300;
    for (uint64_t seed = 0; seed < 20 && !HasFailure(); ++seed) {
      uint64_t draws = 0;
      const auto random = [&](size_t limit) { return Hash(seed, stream, draws++) % limit; };
      const size_t unit = seed % 4 == 0 ? 1 : seed % 4 == 1 ? 8 : 64;
      const LayerShape shape = {1 + random(seed % 3 == 0 ? 9 : side), 1 + random(2 * side),
                                1 + random(12), unit * (1 + random((side + 100) / unit))};
      const Layer layer(kHalfTypes[seed / 5 % 2], shape, kAllValues[seed % 5], random(1000));
      SCOPED_TRACE(testing::Message() << layer);
      check(layer, random);
    }
  }
};

TEST_P(Linears, SeededSplitsOverRanksSumToTheSameBits) {
  ForSeededLayers(0, [](const Layer& layer, auto random) {
    Elements products;
    for (size_t first = 0, count = 0; first < layer.segments; first += count) {
      count = 1 + random(layer.segments - first);
      const Elements ranks = Apply(layer.Segments(first, count), true);
      products.insert(products.end(), ranks.begin(), ranks.end());
    }
    EXPECT_TRUE(SameBits(Apply(layer, true), products));
    EXPECT_TRUE(SameBits(Apply(layer), layer.Sum(products)));
  });
}

TEST_P(Linears, SeededBatchesShardsAndAlignmentsGiveTheSameBits) {
  ForSeededLayers(1, [](const Layer& layer, auto random) {
    const Elements whole = Apply(layer);
    const size_t row = random(layer.rows);
    for (const size_t rows : {size_t{1}, 1 + random(layer.rows - row)}) {
      EXPECT_TRUE(
          SameBits(Apply(layer.Rows(row, rows)),
                   ColumnsOf(whole, whole.size(), row * layer.columns, rows * layer.columns)));
    }
    const size_t column = random(layer.columns);
    const size_t columns = 1 + random(layer.columns - column);
    EXPECT_TRUE(SameBits(Apply(layer.Columns(column, columns)),
                         ColumnsOf(whole, layer.columns, column, columns)));
    EXPECT_TRUE(SameBits(Apply(layer, false, 1 + random(7)), whole));
  });
}

TEST_P(Linears, RoundEachProductToWithinHalfAPlaceOfFp64) {
  for (const truesum_type type : kHalfTypes) {
    const FloatType& format = kFloatTypes[type];
    const Layer layer(type, {5, 70, 3, 200}, Values::kOrdinary);
    const Elements products = Apply(layer, true);
    for (size_t i = 0; i < products.size(); ++i) {
      const size_t start = i / layer.columns / layer.rows * layer.depth;
      const uint16_t* x = &layer.x[i / layer.columns % layer.rows * layer.in_features() + start];
      const uint16_t* weight = &layer.weight[i % layer.columns * layer.in_features() + start];
      double sum = 0;
      for (size_t k = 0; k < layer.depth; ++k)
        sum += format.ValueOf(x[k]) * format.ValueOf(weight[k]);
      constexpr double kAccumulated = 1e-4;
      ASSERT_NEAR(format.ValueOf(products[i]), sum,
                  std::ldexp(std::abs(sum), -format.fraction_bits - 1) + kAccumulated);
    }
  }
}

// With x of ones and zeros, the products are chosen weights: ties, overflows, infinities and more.
TEST_P(Linears, SumHardAddendsAsAnAllReduceDoes) {
  for (const truesum_type type : kHalfTypes) {
    for (const int segments : {2, 3, 8, 19, 4096}) {
      const size_t columns = segments < 100 ? 2000 : 20;
      Layer layer(type, {1, columns, static_cast<size_t>(segments), 8}, Values::kOrdinary);
      const TypedData data = {kFloatTypes[type], kPlainSum, segments, 5};
      Elements products(segments * columns);
      for (size_t i = 0; i < layer.x.size(); ++i) layer.x[i] = i % 8 == 3 ? data.type.one() : 0;
      for (size_t i = 0; i < products.size(); ++i) {
        const uint16_t addend = data.At(static_cast<int>(i / columns), i % columns);
        layer.weight[i % columns * layer.in_features() + i / columns * 8 + 3] = addend;
        products[i] = addend == data.type.sign() ? 0 : addend;  // A product starts at +0.
      }
      EXPECT_TRUE(SameBits(Apply(layer), layer.Sum(products))) << layer;
    }
  }
}

// Even fp16's range is too wide for a sum in fp32 and its error together.
TEST_P(Linears, FindTheSmallestValueAmongTheLargest) {
  for (const truesum_type type : kHalfTypes) {
    const FloatType& format = kFloatTypes[type];
    constexpr size_t kLarge = 1100;
    Layer layer(type, {1, 1, 2 * kLarge + 3, 8}, Values::kOrdinary);
    Elements addends(kLarge, format.largest);
    addends.insert(addends.end(), {static_cast<uint16_t>(format.one()), 1,
                                   static_cast<uint16_t>(format.one() | format.sign())});
    addends.resize(layer.segments, format.largest | format.sign());
    for (size_t i = 0; i < layer.x.size(); ++i) {
      layer.x[i] = format.one();
      layer.weight[i] = i % 8 == 0 ? addends[i / 8] : 0;
    }
    EXPECT_EQ(Apply(layer), Elements{1});
  }
}

TEST_P(Linears, KeepTheSignOfProductsThatUnderflow) {
  Layer layer(TRUESUM_FP16, {1, 2, 2, 1}, Values::kOrdinary);
  layer.x = {1, 1};
  layer.weight = {0x8001, 0x8001, 0x8001, 1};
  EXPECT_EQ(Apply(layer), Elements({0x8000, 0}));
}

TEST_P(Linears, TakeEmptyShapes) {
  for (const LayerShape& shape : {LayerShape{0, 3, 2, 8}, {3, 0, 2, 8}, {3, 5, 2, 0}}) {
    const Layer layer(TRUESUM_BF16, shape, Values::kOrdinary, 1);
    const Elements zeros(shape.segments * shape.rows * shape.columns);
    EXPECT_EQ(Apply(layer, true), zeros);
    EXPECT_EQ(Apply(layer), layer.Sum(zeros));
  }
}

TEST_P(Linears, IgnoreTheCallersFloatEnvironment) {
  const Layer layer(TRUESUM_BF16, {3, 40, 3, 24}, Values::kTiny);
  const Elements usual = Apply(layer);
  const OddFloatEnvironment odd(FE_DOWNWARD);
  EXPECT_TRUE(SameBits(Apply(layer), usual));
  EXPECT_TRUE(odd.IsInForce());
}

TEST_P(Linears, NameWhatIsWrongAndWriteNothing) {
  constexpr truesum_status kInvalid = TRUESUM_INVALID_ARGUMENT;
  const GuardedBuffer in = Upload(Elements(16));
  const GuardedBuffer out(device(), 16);
  const auto call = [&](const void* x, const void* bias, size_t rows, size_t in_features,
                        size_t segments, int separate, truesum_type type = TRUESUM_BF16) {
    return Run([&](const truesum_where* where) {
      return truesum_linear(type, x, in.data(), bias, rows, in_features, 2, segments, separate,
                            out.data(), where);
    });
  };
  const uint16_t* x = in.data();
  EXPECT_TRUE(Refused(call(x, nullptr, 2, 8, 3, 0), kInvalid, "8, which does not divide into 3"));
  EXPECT_TRUE(Refused(call(x, nullptr, 2, 8, 0, 0), kInvalid, "segments is 0"));
  EXPECT_TRUE(Refused(call(x, nullptr, 2, 4097, 4097, 0), TRUESUM_UNSUPPORTED, "limit is 4096"));
  EXPECT_TRUE(Refused(call(x, x, 2, 8, 2, 1), kInvalid, "take no bias"));
  EXPECT_TRUE(Refused(call(x, nullptr, 2, 8, 2, 0, TRUESUM_FP32), TRUESUM_UNSUPPORTED, "not type"));
  EXPECT_TRUE(Refused(call(nullptr, nullptr, 2, 8, 2, 0), kInvalid, "x is NULL"));
  EXPECT_TRUE(Refused(call(out.data() + 7, nullptr, 2, 2, 2, 1), kInvalid, "y overlaps x"));
  EXPECT_TRUE(Refused(call(x, nullptr, size_t{1} << 54, 0, 1024, 1), kInvalid, "y cannot have"));
  EXPECT_EQ(out.Read(), Elements(16, kPoison));
}

INSTANTIATE_ON_BOTH(Linears);

class GpuLinears : public Linears {
 protected:
  static void Enqueue(const LayerShape& shape, const uint16_t* x, const uint16_t* weight,
                      uint16_t* y, bool separate = false) {
    truesum_where where = TRUESUM_WHERE_INITIALIZER;
    where.stream = cudaStreamPerThread;
    ASSERT_SUCCEEDS(truesum_linear(TRUESUM_BF16, x, weight, nullptr, shape.rows,
                                   shape.in_features(), shape.columns, shape.segments, separate, y,
                                   &where));
  }
};

// The kernel after separate products starts before they are written, and must still see them all.
TEST_P(GpuLinears, ReplayInAGraphThatComputesTheirWeight) {
  const LayerShape first_shape = {256, 512, 1, 8192};
  const LayerShape second_shape = {3, 256, 8, 64};
  const GuardedBuffer x(device(), first_shape.rows * first_shape.in_features());
  const GuardedBuffer weight(device(), first_shape.columns * first_shape.in_features());
  const GuardedBuffer between(device(), first_shape.rows * first_shape.columns);
  const GuardedBuffer y(device(), second_shape.rows * second_shape.columns);
  const Captured graph([&] {
    Enqueue(first_shape, x.data(), weight.data(), between.data(), true);
    Enqueue(second_shape, between.data(), between.data(), y.data());
  });
  for (const uint64_t seed : {0, 2, 4}) {
    const Layer first(TRUESUM_BF16, first_shape, Values::kOrdinary, seed);
    Layer second(TRUESUM_BF16, second_shape, Values::kOrdinary);
    second.weight = Apply(first);
    std::copy_n(second.weight.begin(), second.x.size(), second.x.begin());
    x.Write(first.x);
    weight.Write(first.weight);
    graph.Launch();
    EXPECT_TRUE(SameBits(y.Read(), Apply(second)));
  }
}

TEST_P(GpuLinears, RunAsTheFirstCallOfAThread) {
  const Layer layer(TRUESUM_BF16, {70, 64, 2, 64}, Values::kOrdinary);
  const GuardedBuffer x = Upload(layer.x);
  const GuardedBuffer weight = Upload(layer.weight);
  const GuardedBuffer y(device(), layer.rows * layer.columns);
  std::thread([&] {
    Enqueue(layer, x.data(), weight.data(), y.data());
    CHECK_CUDA(cudaStreamSynchronize(cudaStreamPerThread));
  }).join();
  EXPECT_TRUE(SameBits(y.Read(), Apply(layer)));
}

// Only the last row of each operand is not zero. It lies past 2^31 elements, or its output does.
TEST_P(GpuLinears, ReachPastTwoToThe31Elements) {
  constexpr size_t kLong = (size_t{1} << 21) + 8;
  size_t free_bytes = 0;
  size_t all_bytes = 0;
  CHECK_CUDA(cudaMemGetInfo(&free_bytes, &all_bytes));
  if (free_bytes < size_t{8} << 30) GTEST_SKIP() << "needs 8 GiB of GPU memory";
  for (const size_t depth : {256, 257}) {
    for (const LayerShape& shape :
         {LayerShape{kLong, 1, 5, depth}, {1, kLong, 5, depth}, {kLong, 1024, 5, depth % 8 + 8}}) {
      const Layer last(TRUESUM_BF16, {1, 1, shape.segments, shape.depth}, Values::kCancelling);
      const auto ending_with = [](size_t rows, const Elements& row) {
        const size_t bytes = row.size() * sizeof row[0];
        const std::shared_ptr<void> memory = Allocate(device(), rows * bytes);
        CHECK_CUDA(cudaMemset(memory.get(), 0, rows * bytes));
        CHECK_CUDA(cudaMemcpy(static_cast<char*>(memory.get()) + (rows - 1) * bytes, row.data(),
                              bytes, cudaMemcpyDefault));
        CHECK_CUDA(cudaDeviceSynchronize());
        return std::static_pointer_cast<uint16_t>(memory);
      };
      const auto x = ending_with(shape.rows, last.x);
      const auto weight = ending_with(shape.columns, last.weight);
      const size_t outputs = shape.rows * shape.columns;
      const auto y = ending_with(outputs / 2, {kPoison, kPoison});
      Enqueue(shape, x.get(), weight.get(), y.get());
      CHECK_CUDA(cudaDeviceSynchronize());
      Elements end(2);
      CHECK_CUDA(
          cudaMemcpy(end.data(), y.get() + outputs - 2, 2 * sizeof end[0], cudaMemcpyDefault));
      EXPECT_EQ(end, Elements({0, Apply(last)[0]})) << shape.rows << " x " << shape.columns;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Gpu, GpuLinears, testing::Values(0));

}  // namespace
}  // namespace truesum::test
