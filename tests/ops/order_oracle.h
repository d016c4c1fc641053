// The reference for the order of values. It compares them as doubles, and knows nothing of keys.

#ifndef TRUESUM_TESTS_OPS_ORDER_ORACLE_H_
#define TRUESUM_TESTS_OPS_ORDER_ORACLE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/support/rational.h"

namespace truesum::test {

// By bits: how many different values of the truesum_type lie below.
const std::vector<int>& Places(int type);

// The first `kept` columns of each row's stable sort.
std::vector<int64_t> SortedColumns(int type, const Values32& keys, size_t columns, size_t kept,
                                   bool descending);

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_OPS_ORDER_ORACLE_H_
