#include "command/measure/thresholds.h"

#include <cmath>
#include <limits>
#include <set>

namespace truesum::bench {
namespace {

constexpr double kImpossible = std::numeric_limits<double>::infinity();

size_t ChosenAlgorithm(const Row& row, const Thresholds& thresholds) {
  if (row.bytes <= thresholds.one_shot_bytes) return 0;
  const bool has_two_shots = row.series.collective != Collective::kReduceScatter;
  return has_two_shots && row.bytes <= thresholds.two_shot_bytes ? 1 : 2;
}

double Cost(const std::vector<Row>& rows, const Thresholds& thresholds) {
  double cost = 0;
  for (const Row& row : rows) {
    const size_t chosen = ChosenAlgorithm(row, thresholds);
    const Result& result = row.results.at(chosen);
    if (result.algorithm != kForcedAlgorithms[chosen].name) return kImpossible;
    cost += std::log(result.graph_us ? *result.graph_us : *result.eager_us);
  }
  return cost;
}

}  // namespace

Thresholds BestThresholds(const std::vector<Row>& rows) {
  std::set<size_t> candidates = {0};
  for (const Row& row : rows) candidates.insert(row.bytes);
  Thresholds best;
  double lowest_cost = kImpossible;
  for (const size_t one_shot_bytes : candidates) {
    for (const size_t two_shot_bytes : candidates) {
      const double cost = Cost(rows, {one_shot_bytes, two_shot_bytes});
      if (cost < lowest_cost) {
        lowest_cost = cost;
        best = {one_shot_bytes, two_shot_bytes};
      }
    }
  }
  return best;
}

}  // namespace truesum::bench
