// Every row of the table of kernels, with every algorithm and width that it is compiled for.

#include "tests/kernels/algorithms/ranks.h"
#include "tests/kernels/device_test.h"
#include "tests/support/typed_call.h"

namespace truesum::test {
namespace {

class Variants : public DeviceTest {
 protected:
  static bool SparesRoot(const TypedSpec& spec) {
    return spec.collective == kToRoot && spec.seed / 6 % 2 == 0;
  }

  // Runs one call on all ranks with the variant, which must suit it.
  static void Check(Ranks& ranks, int size, int variant, Kernel kernel, const TypedSpec& spec) {
    const auto type = static_cast<Type>(spec.type);
    const auto count = static_cast<int64_t>(spec.count);
    const Shape shape = {static_cast<Collective>(spec.collective), size, count, spec.root};
    const int all = size * spec.addends;
    truesum::Reduction reduction = {
        {type, all, spec.op == kMean ? all : 1, nullptr, nullptr, count, spec.addends,
         shape.input_elements() * InfoOf(type).element_bytes},
        shape,
        kernel};
    reduction.spares_root = SparesRoot(spec);
    std::vector<TypedCall> calls;
    for (int rank = 0; rank < size; ++rank) {
      const TypedCall& call = calls.emplace_back(spec, rank, size, device());
      reduction.peer_inputs[rank] = call.send();
      reduction.peer_outputs[rank] = shape.Receives(rank) ? call.recv() : nullptr;
    }
    std::vector<Job> jobs;
    for (int rank = 0; rank < size; ++rank) {
      if (spec.op == kScaledSum)
        reduction.sum.ScaleBy({nullptr, *static_cast<uint32_t*>(calls[rank].scalar())});
      Job& job = jobs.emplace_back(ranks.JobOf(rank, reduction));
      job.variant = variant;
      ASSERT_TRUE(Suits(variant, job));
    }
    for (int rank = 0; rank < size; ++rank) ranks.Start(rank, jobs[rank]);
    ranks.Finish();
    for (const TypedCall& call : calls) ASSERT_TRUE(call.Right());
  }

  // Returns a call that the row is for, and that is as irregular as it allows on odd steps.
  static TypedSpec SpecFor(int variant, Kernel kernel, int size, int step) {
    const truesum::Variant& row = kVariants[variant];
    const bool generic = TierOf(variant) == Tier::kGeneric;
    TypedSpec spec;
    spec.seed = step;
    spec.type = generic ? step % kFloatTypeCount : static_cast<int>(row.type);
    spec.op = row.scaled ? kScaledSum : static_cast<TypedOp>(step / 2 % (generic ? 3 : 2));
    spec.collective = static_cast<TypedCollective>(step % (kernel == Kernel::kDirect ? 2 : 3));
    if (kernel == Kernel::kTwoShot && spec.collective == kScattered) spec.collective = kToAll;
    const bool layer = IsLayer(kernel);
    if (layer) spec.collective = kToAll;
    if (layer && spec.op == kScaledSum) spec.op = kMean;
    spec.addends = row.addends_per_rank;
    if (row.addends_per_rank == kAnyAddends) spec.addends = (layer ? 1 : 2) + step % 2;
    spec.root = step % size;
    const size_t slice_bytes = device() == kHost ? 256 : 2048;
    const int owners = size - (SparesRoot(spec) && kernel == Kernel::kPipeline ? 1 : 0);
    spec.count =
        slice_bytes / kFloatTypes[spec.type].bytes * (spec.collective == kScattered ? 1 : owners);
    if (row.assumes == Regularity::kAny && step / 3 % 2 == 1) {
      spec.offset = 1;
      spec.count -= step % 2 * 3;
    }
    return spec;
  }
};

TEST_P(Variants, AllGiveTheOraclesBits) {
  int step = 0;
  for (const int size : {2, 3, 4, 6, 8, 11}) {
    Ranks ranks(device(), size, /*blocks=*/3);
    for (int variant = 0; variant < kVariantCount; ++variant) {
      const truesum::Variant& row = kVariants[variant];
      const bool power_of_two = (size & (size - 1)) == 0;
      if (!row.IsFor(size) || (row.assumes == Regularity::kExactFit && !power_of_two)) continue;
      for (int kernel = 0; kernel < kPeerKernelCount; ++kernel) {
        if (!row.Has(static_cast<Kernel>(kernel))) continue;
        for (int i = 0; i < 7; ++i, ++step) {
          SCOPED_TRACE(testing::Message() << size << " ranks, variant " << variant << ", kernel "
                                          << kernel << ", step " << step);
          const auto chosen = static_cast<Kernel>(kernel);
          ASSERT_NO_FATAL_FAILURE(
              Check(ranks, size, variant, chosen, SpecFor(variant, chosen, size, step)));
        }
      }
    }
  }
}

TEST_P(Variants, SpareTheRootOfAReduceOfManyTiles) {
  for (const int size : {2, 3, 6}) {
    Ranks ranks(device(), size, /*blocks=*/3);
    for (const int variant : {1, kGenericVariant}) {
      TypedSpec spec = {0, kToRoot, kMean, device() == kHost ? 50'001U : 3'000'001U};
      spec.root = variant % size;
      spec.in_place = size == 3;
      ASSERT_TRUE(SparesRoot(spec));
      ASSERT_NO_FATAL_FAILURE(Check(ranks, size, variant, Kernel::kPipeline, spec));
    }
  }
}

INSTANTIATE_ON_BOTH(Variants);

TEST(HostVariants, NoneIsHiddenByAnEarlierOne) {
  for (int later = 0; later < kGenericVariant; ++later) {
    for (int earlier = 0; earlier < later; ++earlier) {
      const truesum::Variant& a = kVariants[earlier];
      const truesum::Variant& b = kVariants[later];
      EXPECT_FALSE(a.type == b.type && a.scaled == b.scaled && (a.kernels & b.kernels) != 0 &&
                   a.addends_per_rank == b.addends_per_rank && a.assumes <= b.assumes &&
                   a.most_ranks >= b.most_ranks)
          << "row " << later;
    }
  }
}

}  // namespace
}  // namespace truesum::test
