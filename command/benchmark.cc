#include "command/benchmark.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <memory>
#include <optional>
#include <random>
#include <utility>

#include "command/measure/measurement.h"
#include "command/measure/thresholds.h"
#include "command/output/output.h"
#include "command/ranks/team.h"
#include "truesum.h"

namespace truesum::bench {
namespace {

class Benchmark {
 public:
  explicit Benchmark(World& world)
      : world_(world),
        out_(world.rank() == 0 ? std::cout.rdbuf() : nullptr),
        log_(world.rank() == 0 ? std::cerr.rdbuf() : nullptr) {}

  int Run(const std::vector<std::string>& command) {
    try {
      options_ = ParseOptions(command, world_.size(), out_);
      if (!options_) return 0;
      SetUp();
    } catch (const UsageError& error) {
      log_ << "truesum bench: " << error.what() << "\nRun with --help for the flags.\n";
      return 2;
    }
    out_ << Preamble(machine_, sides_->all()) << std::flush;
    if (options_->stress_seconds > 0) {
      Stress();
    } else if (options_->draws > 0) {
      RunDraws();
    } else {
      for (const Series& series : options_->series) RunSeries(series);
    }
    Conclude();
    return faults_ == 0 ? 0 : 1;
  }

  const std::string& doing() const { return doing_; }

  void Abort() {
    if (sides_) sides_->Abort();
    try {
      if (device_) device_->Synchronize();
    } catch (const std::exception&) {
      sleep(1);  // The wait was cut short, and aborted kernels end within this time.
    }
  }

 private:
  void SetUp() {
    if (world_.Max(WriteJson("{}\n") ? 0 : 1) != 0) throw UsageError(CannotWriteJson());
    ShowProgress("setting up");
    machine_ = PlaceRanks(*options_, world_);
    CheckSettings();
    if (machine_.gpu() != nullptr) {
      std::unique_ptr<Gpu> gpu = MakeGpu(machine_.ordinal, options_->timeout_seconds);
      if (options_->between_products) product_ = gpu->MakeProduct(machine_.ranks_per_gpu);
      device_ = std::move(gpu);
    } else {
      if (options_->between_products) throw UsageError("--between_products needs a GPU");
      device_ = MakeHostDevice();
    }
    if (options_->thresholds && world_.size() == 1) {
      throw UsageError("--thresholds needs at least 2 ranks");
    }
    if (!options_->node_of_rank.empty() && !device_->is_gpu()) {
      throw UsageError("--nodes needs a GPU");
    }
    sides_.emplace(*options_, world_, machine_, *device_);
    if (options_->draws > 0 && sides_->all().size() < 2)
      throw UsageError("--draws needs two sides");
    ShowProgress("");
  }

  // Only rank 0 shows a UsageError. A fault on another rank alone is reported by its first team.
  void CheckSettings() {
    std::string fault = FaultInSettings("");
    for (const auto* tunings : {&options_->tunings, &options_->buffer_tunings}) {
      for (const std::string& settings : *tunings) {
        if (fault.empty()) fault = FaultInSettings(settings);
      }
    }
    if (world_.Max(world_.rank() == 0 && !fault.empty() ? 1 : 0) != 0) throw UsageError(fault);
  }

  void LoadPattern(const Series& series) {
    const bool has_pattern = !rows_.empty() && rows_.back().series.data == series.data &&
                             rows_.back().series.op == series.op &&
                             rows_.back().series.type == series.type;
    if (!has_pattern) device_->Load(MakePattern(series, world_.rank(), world_.size()));
  }

  void RunDraws() {
    for (const Row& row : DrawRows(*options_, world_.size())) {
      ShowProgress(fmt::format("{}/{}", rows_.size() + 1, options_->draws));
      LoadPattern(row.series);
      rows_.push_back(RunRow(row));
    }
    ShowProgress("");
    out_ << "#\n" << WorstTable(rows_);
    SaveRows();
  }

  void RunSeries(const Series& series) {
    LoadPattern(series);
    std::vector<Row> rows;
    for (const size_t bytes : options_->sizes) {
      ShowProgress(fmt::format("{}/{} {} {}", rows_.size() + rows.size() + 1,
                               options_->series.size() * options_->sizes.size(),
                               Name(series.collective), FormatBytes(bytes)));
      rows.push_back(RunRow(EmptyRow(series, bytes)));
    }
    ShowProgress("");
    out_ << "#\n# " << Title(series) << '\n'
         << (options_->compact ? CompactTable(rows) : FullTable(rows, world_.size())) << std::flush;
    rows_.insert(rows_.end(), rows.begin(), rows.end());
    // After every series, so that a run that is cut short keeps what it has.
    SaveRows();
  }

  void SaveRows() const {
    if (world_.rank() == 0 && !WriteJson(RunAsJson(*options_, machine_, sides_->all(), rows_))) {
      throw std::runtime_error(CannotWriteJson());
    }
  }

  Row EmptyRow(const Series& series, size_t bytes) const {
    return RowFor(series, CountFor(series, bytes, world_.size()), options_->group, world_.size());
  }

  void AddResult(const Side& side, Row* row, const std::function<Result()>& measure) {
    doing_ = fmt::format(" ({}, {} bytes, side {})", Title(row->series), row->bytes, side.name);
    row->results.push_back(measure());
    sides_->CheckHealth();
    if (const std::string fault = FindFault(*row, row->results.back()); !fault.empty()) {
      log_ << "truesum bench: " << fault << doing_ << '\n';
      ++faults_;
    }
  }

  Row RunRow(Row row) {
    for (const Side& side : sides_->all()) {
      AddResult(side, &row,
                [&] { return Measure(*options_, world_, *device_, side, row, product_); });
    }
    return row;
  }

  // It stops at the first fault, whose row is the only one that it keeps.
  void Stress() {
    constexpr int kCasesOfSeries = 32;  // A series' pattern takes a while to make.
    std::mt19937 random(world_.AllGather(std::random_device()()).front());
    const auto most_bytes = static_cast<double>(options_->largest_size());
    const Stopwatch stopwatch;
    Series series;
    int64_t cases = 0;
    double seconds = 0;
    for (; seconds < options_->stress_seconds && faults_ == 0; ++cases) {
      if (cases % kCasesOfSeries == 0) {
        series = options_->series[random() % options_->series.size()];
        device_->Load(MakePattern(series, world_.rank(), world_.size()));
      }
      const double bytes = std::pow(most_bytes, std::uniform_real_distribution()(random));
      Row row = EmptyRow(series, static_cast<size_t>(bytes));
      const Side& side = sides_->all()[random() % sides_->all().size()];
      AddResult(side, &row,
                [&] { return VerifyUnderStress(*options_, world_, *device_, side, row, random); });
      if (faults_ != 0) rows_.push_back(row);
      const double before = std::exchange(seconds, world_.Max(stopwatch.Seconds()));
      const double shown = std::floor(std::min(seconds, options_->stress_seconds));
      if (shown > before)
        ShowProgress(
            fmt::format("{:.0f}/{:g} s, {} cases", shown, options_->stress_seconds, cases + 1));
    }
    ShowProgress("");
    out_ << fmt::format("#\n# Drew {} cases\n", cases);
    SaveRows();
  }

  void Conclude() {
    out_ << "#\n";
    if (const std::string route = truesum_last_route(); !route.empty())
      out_ << "# In the last team, " << route << '\n';
    if (options_->check) {
      out_ << "# Verified every element: "
           << (faults_ == 0 ? "OK" : fmt::format("{} results FAILED", faults_)) << '\n';
    }
    out_ << fmt::format("# Took {:.1f} s\n", stopwatch_.Seconds());
    if (options_->thresholds) {
      const Thresholds best = BestThresholds(rows_);
      out_ << "TRUESUM_ONE_SHOT_BYTES=" << FormatBytes(best.one_shot_bytes) << '\n'
           << "TRUESUM_TWO_SHOT_BYTES=" << FormatBytes(best.two_shot_bytes) << '\n';
    }
    out_.flush();
    world_.Barrier();
  }

  // A terminal gets one line that is rewritten; an empty text clears it.
  void ShowProgress(const std::string& text) {
    if (!options_->progress) return;
    const std::string line = text.empty() ? "" : "# progress: " + text;
    if (isatty(STDERR_FILENO) != 0) {
      log_ << "\r\033[K" + line << std::flush;
    } else if (!line.empty()) {
      log_ << line + '\n';
    }
  }

  bool WriteJson(const std::string& text) const {
    if (world_.rank() != 0 || options_->json_path.empty()) return true;
    return (std::ofstream(options_->json_path) << text << std::flush).good();
  }

  std::string CannotWriteJson() const {
    return "cannot write " + options_->json_path + ": " + std::strerror(errno);
  }

  World& world_;
  std::ostream out_;  // Both discard their text except on rank 0.
  std::ostream log_;
  Stopwatch stopwatch_;
  std::optional<Options> options_;
  Machine machine_;
  std::unique_ptr<Device> device_;
  Work product_;
  std::optional<Sides> sides_;
  std::vector<Row> rows_;
  std::string doing_;
  int faults_ = 0;
};

}  // namespace

int RunBenchmark(const std::vector<std::string>& command, World& world) {
  Benchmark benchmark(world);
  try {
    return benchmark.Run(command);
  } catch (const std::exception& error) {
    std::cerr << fmt::format("truesum bench: rank {}: {}{}\n", world.rank(), error.what(),
                             benchmark.doing());
    benchmark.Abort();
    std::_Exit(1);  // An orderly end would wait for the other ranks.
  }
}

}  // namespace truesum::bench
