// The command line.

#ifndef TRUESUM_COMMAND_CASES_OPTIONS_H_
#define TRUESUM_COMMAND_CASES_OPTIONS_H_

#include <algorithm>
#include <cstddef>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "command/cases/case.h"

namespace truesum::bench {

struct Options {
  std::vector<std::string> command;
  std::vector<size_t> sizes;
  std::vector<Series> series;
  std::vector<std::string> sides;  // Empty: the machine's defaults.
  std::vector<std::string> tunings;
  std::vector<std::string> buffer_tunings;
  std::vector<int> node_of_rank;  // Empty: the real nodes.
  int iterations = 0;             // 0: scaled to the size.
  int addends = 1;
  int norm_columns = 0;  // 0: no norm.
  int group = 1;
  int draws = 0;  // 0: every combination instead.
  unsigned seed = 0;
  int warmup_iterations = 2;
  int graph_launches = 1;
  int repeats = 5;
  int timeout_seconds = 60;
  double stress_seconds = 0;  // 0: the tables instead.
  bool eager = true;
  bool between_products = false;
  bool check = true;
  bool host = false;
  bool compact = false;
  bool progress = false;
  bool thresholds = false;
  std::string nccl = "libnccl.so.2";
  std::string sglang = "libsglang.so";
  std::string json_path;

  size_t largest_size() const { return *std::max_element(sizes.begin(), sizes.end()); }
  bool layer() const { return addends > 1 || norm_columns > 0; }
  bool all_plain() const {
    return std::all_of(series.begin(), series.end(), [](const Series& one) { return one.plain(); });
  }
};

// Returns nothing after writing the help or the version to `out`. Throws UsageError.
std::optional<Options> ParseOptions(const std::vector<std::string>& command, int ranks,
                                    std::ostream& out);

// The count of a call whose input is about `bytes` a rank, rounded as nccl-tests rounds it, but
// never to zero.
size_t CountFor(const Series& series, size_t bytes, int ranks);

// Gives a row without results.
Row RowFor(const Series& series, size_t count, int group, int ranks);

// Gives the seeded rows of --draws. Those with the same inputs follow each other.
std::vector<Row> DrawRows(const Options& options, int ranks);

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_CASES_OPTIONS_H_
