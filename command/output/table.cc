#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "command/output/output.h"
#include "truesum.h"

namespace truesum::bench {
namespace {

// Right-aligned columns under two lines of headings, filled a line at a time.
class Grid {
 public:
  void StartLine() { lines_.emplace_back(); }

  void Add(const std::string& upper, const std::string& lower, const std::string& cell) {
    if (lines_.size() == 3) {  // The first line brings the headings.
      lines_[0].push_back(upper);
      lines_[1].push_back(lower);
    }
    lines_.back().push_back(cell);
  }

  std::string Text() const {
    std::vector<size_t> widths(lines_[0].size());
    for (const std::vector<std::string>& line : lines_) {
      for (size_t column = 0; column < line.size(); ++column) {
        widths[column] = std::max(widths[column], line[column].size());
      }
    }
    std::string text;
    for (size_t index = 0; index < lines_.size(); ++index) {
      text += index < 2 ? '#' : ' ';
      for (size_t column = 0; column < widths.size(); ++column) {
        text += fmt::format("  {:>{}}", lines_[index][column], widths[column]);
      }
      text.erase(text.find_last_not_of(' ') + 1) += '\n';
    }
    return text;
  }

 private:
  std::vector<std::vector<std::string>> lines_{2};
};

std::string Figure(double value) {
  return fmt::format("{:.{}f}", value, value < 10 ? 2 : value < 1000 ? 1 : 0);
}

std::string Misrounded(const Result& result) {
  const double percent = 100 * result.errors->MisroundedShare();
  return percent == 0 ? "0" : fmt::format("{:.3g}%", percent);
}

std::string RmsError(const Result& result) {
  return result.errors ? fmt::format("{:.2e}", result.errors->RmsRelative()) : "N/A";
}

void AddSpeed(const char* launch, std::optional<double> time_us, const Row& row, int ranks,
              Grid& grid) {
  if (!time_us) return;
  const double gigabytes_per_second = static_cast<double>(row.bytes) / *time_us / 1e3;
  const double passes = row.series.collective == Collective::kAllReduce ? 2 : 1;
  grid.Add(fmt::format("{} time", launch), "(us)", Figure(*time_us));
  grid.Add("algbw", "(GB/s)", Figure(gigabytes_per_second));
  const double share = row.series.collective == Collective::kReduce ? 1 : (ranks - 1.0) / ranks;
  grid.Add("busbw", "(GB/s)", Figure(gigabytes_per_second * passes * share));
}

void AddTimes(const char* heading, std::optional<double> Result::* time_us, const Row& row,
              Grid& grid) {
  const Result& first = row.results.front();
  if (!(first.*time_us)) return;
  grid.Add(heading, first.side, Figure(*(first.*time_us)));
  for (auto other = row.results.begin() + 1; other != row.results.end(); ++other) {
    const double time = *((*other).*time_us);
    grid.Add("", other->side, Figure(time) + fmt::format(" {:5.2f}x", time / *(first.*time_us)));
  }
}

void AddErrors(const char* heading, std::string (*cell)(const Result&), const Row& row,
               Grid& grid) {
  for (const Result& result : row.results) {
    if (result.errors) grid.Add(std::exchange(heading, ""), result.side, cell(result));
  }
}

struct Comparison {
  double ratio = INFINITY;  // The other side's time over the first's.
  double first_us = 0;
  const char* launch = "";
  const Row* row = nullptr;
  const Result* other = nullptr;
};

Comparison WorstOf(const Row& row) {
  Comparison worst;
  for (const auto& [launch, time_us] :
       {std::pair("graph", &Result::graph_us), {"eager", &Result::eager_us}}) {
    const std::optional<double> first = row.results.front().*time_us;
    for (auto other = row.results.begin() + 1; first && other != row.results.end(); ++other) {
      const double ratio = *((*other).*time_us) / *first;
      if (worst.row == nullptr || ratio < worst.ratio)
        worst = {ratio, *first, launch, &row, &*other};
    }
  }
  return worst;
}

}  // namespace

std::string FormatBytes(size_t bytes) {
  std::string unit;
  for (const char* larger : {"K", "M", "G"}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return std::to_string(bytes) + unit;
}

std::string Preamble(const Machine& machine, const std::vector<Side>& sides) {
  std::string text = fmt::format("# truesum {}, {} ranks on ", truesum_version(), machine.ranks);
  if (const GpuFacts* gpu = machine.gpu()) {
    text += fmt::format("{} x {}", machine.gpus_in_use, gpu->name);
  } else {
    text += "the host back end (" + machine.cpu + ")";
  }
  if (machine.nccl) text += ", NCCL " + machine.nccl->version();
  if (machine.simulated_nodes > 0)
    text += fmt::format(", {} simulated nodes", machine.simulated_nodes);
  text += "\n#";
  for (const auto& [name, value] : RelevantEnvironment()) {
    text += fmt::format(" {}={}", name, value);
  }
  text += '\n';
  if (machine.nccl && machine.ranks_per_gpu > 1 && !machine.nccl->AcceptsSharedGpus()) {
    text += "# NCCL before 2.30 connects ranks that share a GPU only as nodes, over sockets.\n";
  }
  for (const Side& side : sides) text += "#   " + side.name + ": " + side.description + "\n";
  return text;
}

std::string Title(const Series& series) {
  return Name(series.collective) + ", " + Name(series.op) + ", " + Name(series.data) + " data, " +
         Name(series.layout) + (series.type == Type::kBf16 ? "" : ", " + Name(series.type));
}

std::string FullTable(const std::vector<Row>& rows, int ranks) {
  Grid grid;
  for (const Row& row : rows) {
    for (const Result& result : row.results) {
      grid.StartLine();
      grid.Add("size", "(B)", std::to_string(row.bytes));
      grid.Add("count", "(elements)", std::to_string(row.count));
      grid.Add("type", "", Name(row.series.type));
      grid.Add("redop", "", Name(row.series.op));
      grid.Add("root", "", row.series.collective == Collective::kReduce ? "0" : "-1");
      grid.Add("side", "", result.side);
      grid.Add("algorithm", "", result.algorithm.empty() ? "-" : result.algorithm);
      AddSpeed("eager", result.eager_us, row, ranks, grid);
      if (result.host_us) grid.Add("host", "(us)", Figure(*result.host_us));
      AddSpeed("graph", result.graph_us, row, ranks, grid);
      grid.Add("#wrong", "", result.errors ? std::to_string(result.errors->misrounded) : "N/A");
      grid.Add("RMS error", "(relative)", RmsError(result));
    }
  }
  return grid.Text();
}

std::string CompactTable(const std::vector<Row>& rows) {
  Grid grid;
  for (const Row& row : rows) {
    grid.StartLine();
    grid.Add("", "size", FormatBytes(row.bytes));
    const std::string& algorithm = row.results.front().algorithm;
    if (!algorithm.empty()) grid.Add("", "algorithm", algorithm);
    AddTimes("graph us", &Result::graph_us, row, grid);
    AddTimes("eager us", &Result::eager_us, row, grid);
    AddTimes("host us", &Result::host_us, row, grid);
    AddErrors("misrounded", Misrounded, row, grid);
    AddErrors("RMS error", RmsError, row, grid);
  }
  return grid.Text();
}

std::string WorstTable(const std::vector<Row>& rows) {
  std::vector<Comparison> worst(rows.size());
  std::transform(rows.begin(), rows.end(), worst.begin(), WorstOf);
  std::sort(worst.begin(), worst.end(),
            [](const Comparison& a, const Comparison& b) { return a.ratio < b.ratio; });
  const auto slower = std::count_if(worst.begin(), worst.end(),
                                    [](const Comparison& one) { return one.ratio < 1; });
  worst.resize(std::min<size_t>(worst.size(), 10));
  Grid grid;
  for (const auto& [ratio, first_us, launch, row, other] : worst) {
    grid.StartLine();
    grid.Add("", "ratio", fmt::format("{:.2f}x", ratio));
    grid.Add("", "against", other->side);
    grid.Add("", "us", Figure(first_us));
    grid.Add("", "launch", launch);
    grid.Add("", "size", FormatBytes(row->bytes));
    grid.Add("", "calls", std::to_string(row->group));
    grid.Add("", "algorithm", row->results.front().algorithm);
    grid.Add("", "case", Title(row->series));
  }
  return grid.Text() + fmt::format("# Slower in {} of {} cases\n", slower, rows.size());
}

}  // namespace truesum::bench
