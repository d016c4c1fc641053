// One rank's side of a reduction of any type, collective and op: its buffers, and what they must
// hold.

#ifndef TRUESUM_TESTS_SUPPORT_TYPED_CALL_H_
#define TRUESUM_TESTS_SUPPORT_TYPED_CALL_H_

#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "tests/support/typed_data.h"

namespace truesum::test {

// The values are those of truesum_collective.
enum TypedCollective { kToAll, kScattered, kToRoot };

struct TypedSpec {
  int type = 0;  // In kFloatTypes.
  TypedCollective collective = kToAll;
  TypedOp op = kPlainSum;
  size_t count = 100;  // Of the output.
  int root = 0;
  bool in_place = false;
  size_t offset = 0;  // In elements past an aligned address; below 16.
  uint64_t seed = 0;
  bool small_integers = false;
  int addends = 1;  // On each rank.
};

// The call at `step` of a seeded sequence. Any kTypedKinds steps in a row have every type,
// collective and op together. A rank's input has at most `most_bytes`, or one element for each
// rank.
inline constexpr int kTypedKinds = kFloatTypeCount * 3 * 3;
TypedSpec MixedTypedSpec(uint64_t step, int ranks, size_t most_bytes);

class TypedCall {
 public:
  // `memory`, if given, lies on `device` and has at least BytesFor(spec, ranks).
  TypedCall(const TypedSpec& spec, int rank, int ranks, int device,
            std::shared_ptr<void> memory = nullptr);
  static size_t BytesFor(const TypedSpec& spec, int ranks);

  const TypedSpec& spec() const { return spec_; }
  char* send() const { return static_cast<char*>(memory_.get()) + input_at_; }
  // It is null on a rank that receives nothing, unless the call is in place.
  char* recv() const;
  // This rank's scalar, in host memory.
  void* scalar() { return &scalar_; }

  // Whether the output has the right bits, and nothing else has changed. The call must have ended.
  testing::AssertionResult Right() const;
  // The same for an output that is all NaN.
  testing::AssertionResult AllNan() const { return Holds({data_.type.nan()}); }

 private:
  bool receives() const { return spec_.collective != kToRoot || rank_ == spec_.root; }
  size_t first_result() const { return spec_.collective == kScattered ? rank_ * spec_.count : 0; }
  void Put(const Values32& period, size_t first, size_t count, char* to) const;
  testing::AssertionResult Holds(const Values32& period) const;

  TypedSpec spec_;
  TypedData data_;
  int rank_;
  int device_;
  std::shared_ptr<void> memory_;
  std::string before_;  // All of the memory, as the call finds it.
  size_t input_at_;
  size_t output_at_;
  uint32_t scalar_ = 0;
};

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_SUPPORT_TYPED_CALL_H_
