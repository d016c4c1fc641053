#include "tests/ops/order_oracle.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace truesum::test {
namespace {

std::vector<int> FindPlaces(const FloatType& type) {
  std::map<double, int> places;
  for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
    if (!std::isnan(type.ValueOf(bits))) places[type.ValueOf(bits)] = 0;
  }
  int next = 0;
  for (auto& place : places) place.second = next++;
  std::vector<int> by_bits(UINT16_MAX + 1, next);
  for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
    if (!std::isnan(type.ValueOf(bits))) by_bits[bits] = places[type.ValueOf(bits)];
  }
  return by_bits;
}

}  // namespace

const std::vector<int>& Places(int type) {
  static const std::vector<int> kPlaces[] = {FindPlaces(kFloatTypes[0]),
                                             FindPlaces(kFloatTypes[1])};
  return kPlaces[type];
}

std::vector<int64_t> SortedColumns(int type, const Values32& keys, size_t columns, size_t kept,
                                   bool descending) {
  std::vector<int64_t> result;
  std::vector<std::pair<double, int64_t>> row(columns);
  for (size_t first = 0; first < keys.size(); first += columns) {
    for (size_t i = 0; i < columns; ++i) {
      const double value = kFloatTypes[type].ValueOf(keys[first + i]);
      const double place = std::isnan(value) ? 2e300 : std::clamp(value, -1e300, 1e300);
      row[i] = {descending ? -place : place, i};
    }
    std::sort(row.begin(), row.end());
    for (size_t i = 0; i < kept; ++i) result.push_back(row[i].second);
  }
  return result;
}

}  // namespace truesum::test
