// truesum_rms_norm.

#include <cmath>

#include "tests/ops/fixture.h"
#include "tests/support/norm_case.h"

namespace truesum::test {
namespace {

class RmsNorm : public OpsTest {
 protected:
  static GuardedBuffer NewBuffer(size_t count, size_t offset) { return {device(), count, offset}; }

  static Elements Input(const NormSpec& spec) {
    Elements x(spec.count());
    for (size_t i = 0; i < x.size(); ++i) x[i] = Activation(kFloatTypes[spec.type], spec.seed, i);
    return x;
  }

  static truesum_status Normalise(const NormSpec& spec, const void* x, const truesum_norm& norm,
                                  void* y) {
    return Run([&](const truesum_where* where) {
      return truesum_rms_norm(spec.type, x, spec.rows, &norm, y, where);
    });
  }
};

TEST_P(RmsNorm, GivesTheDefinedBitsForAnyShapeAndAlignment) {
  uint64_t step = 0;
  for (const size_t columns : {1, 7, 128, 255, 256, 576, 2048, 4099, 8192, 16384, 131072}) {
    for (int i = 0; i < (columns < 10000 ? 8 : 2); ++i, ++step) {
      const uint64_t random = Hash(5, 0, step);
      const NormSpec spec = {kHalfTypes[i % 2], 1 + random % (1 + 20000 / (columns + 500)),
                             columns,           static_cast<Residual>(step / 2 % 4),
                             random >> 32 & 1,  step};
      const NormCase tensors(spec, NewBuffer);
      const Elements x = Input(spec);
      const GuardedBuffer input(device(), x.size(), spec.offset);
      input.Write(x);
      const bool in_place = (random >> 33 & 1) != 0;
      ASSERT_SUCCEEDS(Normalise(spec, input.data(), tensors.norm(),
                                in_place ? input.data() : tensors.output()));
      ASSERT_TRUE(in_place ? tensors.Right(x, input.Read()) : tensors.Right(x)) << "step " << step;
      ASSERT_TRUE(input.GuardsIntact());
    }
  }
}

TEST_P(RmsNorm, KeepsANanToItsRow) {
  const NormSpec spec = {TRUESUM_BF16, 3, 40, Residual::kNone};
  const NormCase tensors(spec, NewBuffer);
  Elements x = Input(spec);
  x[spec.columns + 5] = 0xFFFF;
  const GuardedBuffer input(device(), x.size());
  input.Write(x);
  ASSERT_SUCCEEDS(Normalise(spec, input.data(), tensors.norm(), input.data()));
  const Elements y = input.Read();
  for (size_t i = 0; i < y.size(); ++i) EXPECT_EQ(y[i] == kNanBits, i / spec.columns == 1) << i;
}

TEST_P(RmsNorm, NamesWhatIsWrongWithItsArguments) {
  const NormSpec spec = {TRUESUM_BF16, 2, 16, Residual::kApart};
  const NormCase tensors(spec, NewBuffer);
  const GuardedBuffer x(device(), spec.count() + 1);
  const auto refuses = [&](const char* words, auto change) {
    truesum_norm bad = tensors.norm();
    change(bad);
    EXPECT_NE(Normalise(spec, x.data(), bad, tensors.output()), TRUESUM_SUCCESS) << words;
    EXPECT_NE(std::string(truesum_ops_last_error()).find(words), std::string::npos)
        << truesum_ops_last_error();
  };
  refuses("norm->size", [](truesum_norm& bad) { bad.size = 0; });
  refuses("columns is 0", [](truesum_norm& bad) { bad.columns = 0; });
  refuses("limit is 131072", [](truesum_norm& bad) { bad.columns = 131073; });
  refuses("epsilon", [](truesum_norm& bad) { bad.epsilon = NAN; });
  refuses("epsilon", [](truesum_norm& bad) { bad.epsilon = -1; });
  refuses("weight is null", [](truesum_norm& bad) { bad.weight = nullptr; });
  refuses("overlaps the input", [&](truesum_norm& bad) { bad.new_residual = x.data(); });
  refuses("overlaps the output", [&](truesum_norm& bad) { bad.residual = tensors.output(); });
  refuses("overlaps norm->residual", [](truesum_norm& bad) {
    bad.residual = static_cast<const uint16_t*>(bad.new_residual) + 1;
  });
  EXPECT_EQ(Normalise(spec, x.data(), tensors.norm(), x.data() + 1), TRUESUM_INVALID_ARGUMENT);
  EXPECT_EQ(Normalise({TRUESUM_FP32}, x.data(), tensors.norm(), x.data()), TRUESUM_UNSUPPORTED);
  EXPECT_EQ(Normalise({TRUESUM_BF16, 0}, nullptr, tensors.norm(), nullptr), TRUESUM_SUCCESS);
}

INSTANTIATE_ON_BOTH(RmsNorm);

}  // namespace
}  // namespace truesum::test
