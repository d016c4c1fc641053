#include "tests/support/same_bits.h"

#include <fmt/format.h>

namespace truesum::test {

testing::AssertionResult SameBits(const Elements& actual, const Elements& expected) {
  if (actual == expected) return testing::AssertionSuccess();
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " elements, not " << expected.size();
  }
  std::vector<size_t> wrong;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] != expected[i]) wrong.push_back(i);
  }
  std::string text = fmt::format("{} of {} elements differ", wrong.size(), actual.size());
  for (const size_t i : {wrong.front(), wrong.back()}) {
    text += fmt::format("; [{}] is {:#x} ({}), not {:#x} ({})", i, actual[i], FromBf16(actual[i]),
                        expected[i], FromBf16(expected[i]));
  }
  return testing::AssertionFailure() << text;
}

}  // namespace truesum::test
