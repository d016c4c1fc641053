// The order-free accumulators' functions: each checks its arguments, and runs its job.

#include "kernels/accumulate/cuda.h"
#include "kernels/accumulate/host.h"
#include "plugin/base/last_error.h"
#include "plugin/ops/gradients.h"

namespace truesum::ops {
namespace {

static_assert(TRUESUM_ACCUMULATOR_BYTES == sizeof(PackedBins));
static_assert(TRUESUM_ACCUMULATOR_ADDENDS == kMostAccumulated);

using Kind = ElementwiseJob::Kind;

Status CheckRoom(const truesum_accumulator* accumulator, size_t more) {
  if (accumulator == nullptr) return InvalidArgument("the accumulator is NULL");
  constexpr size_t kMost = kMostAccumulated;
  if (more <= kMost && accumulator->addends <= kMost - more) return {};
  return Unsupported("an accumulator takes at most {} addends, not {} and {} more", kMost,
                     accumulator->addends, more);
}

// An empty accumulator's memory is never read.
Array MemoryOf(const truesum_accumulator& accumulator, bool written) {
  const bool used = written || accumulator.addends != 0;
  return {"an accumulator's memory",
          accumulator.memory,
          used ? accumulator.elements : 0,
          sizeof(PackedBins) / sizeof(uint32_t),
          sizeof(uint32_t),
          written};
}

const PackedBins* BinsOf(const truesum_accumulator& accumulator) {
  return accumulator.addends != 0 ? static_cast<const PackedBins*>(accumulator.memory) : nullptr;
}

Status AddInputs(truesum_type type, truesum_accumulator* accumulators, const void* const* inputs,
                 size_t count, size_t addends, size_t stride, const truesum_where* where) {
  TRUESUM_TRY(CheckGradientType(type));
  if (count != 0 && inputs == nullptr) return InvalidArgument("inputs is NULL");
  if (addends == 0) return InvalidArgument("addends is 0");
  AccumulateJob job = {static_cast<Type>(type), static_cast<int>(addends), {}};
  const size_t element_bytes = InfoOf(job.type).element_bytes;
  Arrays arrays;
  for (size_t i = 0; i < count; ++i) {
    TRUESUM_TRY(CheckRoom(accumulators != nullptr ? &accumulators[i] : nullptr, addends));
    const truesum_accumulator& to = accumulators[i];
    const size_t step = stride != 0 ? stride : to.elements;
    if (step < to.elements)
      return InvalidArgument("stride is {}, but an input has {} elements", stride, to.elements);
    TRUESUM_TRY(CheckSize({"an input", inputs[i], addends, step, element_bytes, false}));
    const size_t span = to.elements != 0 ? (addends - 1) * step + to.elements : 0;
    arrays.push_back(MemoryOf(to, true));
    arrays.push_back({"an input", inputs[i], 1, span, element_bytes, false});
    job.parts.push_back({static_cast<PackedBins*>(to.memory), inputs[i],
                         static_cast<int64_t>(to.elements), static_cast<int64_t>(step),
                         to.addends == 0});
  }
  TRUESUM_TRY(CheckAndRun(job, arrays, where));
  for (size_t i = 0; i < count && !IsQuery(where); ++i) accumulators[i].addends += addends;
  return {};
}

Status Merge(truesum_accumulator* into, const truesum_accumulator* from,
             const truesum_where* where) {
  TRUESUM_TRY(CheckRoom(from, 0));
  TRUESUM_TRY(CheckRoom(into, from->addends));
  if (into->elements != from->elements) {
    return InvalidArgument("the accumulators have {} and {} elements", into->elements,
                           from->elements);
  }
  const ElementwiseJob job = {Kind::kMerge, static_cast<int64_t>(into->elements), into->memory,
                              BinsOf(*into), BinsOf(*from)};
  TRUESUM_TRY(CheckAndRun(job, {MemoryOf(*into, true), MemoryOf(*from, false)}, where));
  if (!IsQuery(where)) into->addends += from->addends;
  return {};
}

// Runs a job that has only its kind and type yet, from an accumulator to `output`.
Status Read(ElementwiseJob job, const truesum_accumulator* accumulator, const char* name,
            size_t element_bytes, const truesum_where* where) {
  TRUESUM_TRY(CheckRoom(accumulator, 0));
  const size_t elements = accumulator->elements;
  job.elements = static_cast<int64_t>(elements);
  job.bins = BinsOf(*accumulator);
  return CheckAndRun(
      job,
      {MemoryOf(*accumulator, false),
       {"scales", job.scales, 1, job.kind == Kind::kIntegers ? elements : 0, 1, false},
       {name, job.output, 1, elements, element_bytes, true}},
      where);
}

Status Round(truesum_type type, const truesum_accumulator* accumulator, void* output,
             const truesum_where* where) {
  TRUESUM_TRY(CheckGradientType(type));
  ElementwiseJob job = {Kind::kRound, 0, output};
  job.type = static_cast<Type>(type);
  return Read(job, accumulator, "output", InfoOf(job.type).element_bytes, where);
}

Status RoundIntegers(truesum_type type, const int64_t* integers, const uint8_t* scales,
                     size_t elements, void* output, const truesum_where* where) {
  TRUESUM_TRY(CheckGradientType(type));
  ElementwiseJob job = {Kind::kRoundIntegers, static_cast<int64_t>(elements), output};
  job.scales = scales;
  job.integers = integers;
  job.type = static_cast<Type>(type);
  const size_t element_bytes = InfoOf(job.type).element_bytes;
  return CheckAndRun(job,
                     {{"integers", integers, 1, elements, sizeof *integers, false},
                      {"scales", scales, 1, elements, 1, false},
                      {"output", output, 1, elements, element_bytes, true}},
                     where);
}

}  // namespace
}  // namespace truesum::ops

truesum_status truesum_accumulate(truesum_type type, truesum_accumulator* accumulators,
                                  const void* const* inputs, size_t count, size_t addends,
                                  size_t stride, const truesum_where* where) {
  return truesum::Guarded([&] {
    return truesum::ops::AddInputs(type, accumulators, inputs, count, addends, stride, where);
  });
}

truesum_status truesum_accumulator_merge(truesum_accumulator* into, const truesum_accumulator* from,
                                         const truesum_where* where) {
  return truesum::Guarded([&] { return truesum::ops::Merge(into, from, where); });
}

truesum_status truesum_accumulator_round(truesum_type type, const truesum_accumulator* accumulator,
                                         void* output, const truesum_where* where) {
  return truesum::Guarded([&] { return truesum::ops::Round(type, accumulator, output, where); });
}

truesum_status truesum_accumulator_scales(const truesum_accumulator* accumulator, uint8_t* scales,
                                          const truesum_where* where) {
  return truesum::Guarded([&] {
    return truesum::ops::Read({truesum::ops::Kind::kScales, 0, scales}, accumulator, "scales", 1,
                              where);
  });
}

truesum_status truesum_accumulator_integers(const truesum_accumulator* accumulator,
                                            const uint8_t* scales, int64_t* integers,
                                            const truesum_where* where) {
  return truesum::Guarded([&] {
    truesum::ops::ElementwiseJob job = {truesum::ops::Kind::kIntegers, 0, integers};
    job.scales = scales;
    return truesum::ops::Read(job, accumulator, "integers", sizeof *integers, where);
  });
}

truesum_status truesum_round_integers(truesum_type type, const int64_t* integers,
                                      const uint8_t* scales, size_t elements, void* output,
                                      const truesum_where* where) {
  return truesum::Guarded(
      [&] { return truesum::ops::RoundIntegers(type, integers, scales, elements, output, where); });
}
