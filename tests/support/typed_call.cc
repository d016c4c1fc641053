#include "tests/support/typed_call.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "tests/support/buffer.h"
#include "tests/support/data.h"

namespace truesum::test {
namespace {

constexpr size_t kGuardBytes = 256;
// The data repeats, so that long calls cost little to check. No tile is a multiple of this prime.
constexpr size_t kPeriod = 127;

size_t InputCount(const TypedSpec& spec, int ranks) {
  return spec.count * (spec.collective == kScattered ? ranks : 1);
}

size_t Room(size_t count, const TypedSpec& spec) {
  return (count * kFloatTypes[spec.type].bytes / kGuardBytes + 3) * kGuardBytes;
}

void Copy(int device, void* to, const void* from, size_t bytes) {
  if (device == kHost) {
    memcpy(to, from, bytes);
    return;
  }
  CHECK_CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread));
  CHECK_CUDA(cudaStreamSynchronize(cudaStreamPerThread));
}

}  // namespace

TypedSpec MixedTypedSpec(uint64_t step, int ranks, size_t most_bytes) {
  const uint64_t random = Hash(11, 0, step);
  TypedSpec spec = {static_cast<int>(step % kFloatTypeCount),
                    static_cast<TypedCollective>(step / kFloatTypeCount % 3),
                    static_cast<TypedOp>(step / kFloatTypeCount / 3 % 3), 1};
  const size_t most =
      (most_bytes >> (random & 3) * 3) / kFloatTypes[spec.type].bytes / InputCount(spec, ranks);
  spec.count = std::max<size_t>((random >> 2 & 3) == 0 ? most : (random >> 32) % (most + 1), 1);
  spec.root = static_cast<int>((random >> 16 & 0xFF) % ranks);
  spec.in_place = (random >> 4 & 1) != 0;
  spec.offset = (random >> 5 & 1) != 0 ? random >> 8 & 15 : 0;
  spec.seed = random >> 24;
  return spec;
}

size_t TypedCall::BytesFor(const TypedSpec& spec, int ranks) {
  return Room(spec.addends * InputCount(spec, ranks), spec) + Room(spec.count, spec);
}

TypedCall::TypedCall(const TypedSpec& spec, int rank, int ranks, int device,
                     std::shared_ptr<void> memory)
    : spec_(spec),
      data_{kFloatTypes[spec.type], spec.op,     ranks * spec.addends, spec.seed,
            spec.small_integers,    spec.addends},
      rank_(rank),
      device_(device),
      memory_(memory != nullptr ? std::move(memory) : Allocate(device, BytesFor(spec, ranks))),
      before_(BytesFor(spec, ranks), '\xA5'),
      input_at_(kGuardBytes + spec.offset * data_.type.bytes),
      output_at_(spec.in_place ? input_at_ + first_result() * data_.type.bytes
                               : Room(spec.addends * InputCount(spec, ranks), spec) + kGuardBytes +
                                     spec.offset * 3 % 16 * data_.type.bytes) {
  Values32 period(kPeriod);
  const size_t count = InputCount(spec, ranks);
  for (int k = 0; k < spec.addends; ++k) {
    for (size_t i = 0; i < std::min(kPeriod, count); ++i)
      period[i] = data_.At(rank * spec.addends + k, i);
    Put(period, 0, count, &before_[input_at_ + k * count * data_.type.bytes]);
  }
  Copy(device, memory_.get(), before_.data(), before_.size());
  if (spec.op == kScaledSum) scalar_ = data_.Scalars()[size_t{1} * rank * spec.addends];
}

char* TypedCall::recv() const {
  return receives() || spec_.in_place ? static_cast<char*>(memory_.get()) + output_at_ : nullptr;
}

void TypedCall::Put(const Values32& period, size_t first, size_t count, char* to) const {
  const size_t bytes = data_.type.bytes;
  for (size_t i = 0; i < count; ++i)
    memcpy(to + i * bytes, &period[(first + i) % period.size()], bytes);
}

testing::AssertionResult TypedCall::Right() const {
  return Holds(receives() ? data_.Expected(std::min(kPeriod, first_result() + spec_.count))
                          : Values32());
}

testing::AssertionResult TypedCall::Holds(const Values32& period) const {
  std::string expected = before_;
  if (receives()) Put(period, first_result(), spec_.count, &expected[output_at_]);
  std::string got(expected.size(), 0);
  Copy(device_, got.data(), memory_.get(), got.size());
  if (got == expected) return testing::AssertionSuccess();

  const size_t bytes = data_.type.bytes;
  const size_t at =
      (std::mismatch(got.begin(), got.end(), expected.begin()).first - got.begin()) / bytes * bytes;
  uint32_t words[2] = {};
  memcpy(&words[0], &got[at], bytes);
  memcpy(&words[1], &expected[at], bytes);
  return testing::AssertionFailure() << fmt::format(
             "{}, collective {}, op {}, {} addends, count {}, root {}, seed {}{}, rank {}: element "
             "{} is {:x}, "
             "not {:x}",
             data_.type.name, fmt::underlying(spec_.collective), fmt::underlying(spec_.op),
             spec_.addends, spec_.count, spec_.root, spec_.seed, spec_.in_place ? ", in place" : "",
             rank_, static_cast<int64_t>(at - output_at_) / data_.type.bytes, words[0], words[1]);
}

}  // namespace truesum::test
