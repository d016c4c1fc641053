#include "command/measure/measurement.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <thread>
#include <vector>

#include "command/device/gpu.h"
#include "command/ranks/team.h"

namespace truesum::bench {
namespace {

// A timing has as many calls as fit all three limits.
constexpr double kMostCalls = 100;
constexpr double kMostBytes = 512 << 20;
constexpr double kMostMicroseconds = 20e3;

double Median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

Work Repeated(const Work& work, int times) {
  return [work, times] {
    for (int done = 0; done < times; ++done) work();
  };
}

class Measurement {
 public:
  Measurement(const Options& options, World& world, Device& device, const Side& side,
              const Row& row, const Work& product)
      : options_(options),
        world_(world),
        device_(device),
        side_(side),
        product_(product),
        bytes_(row.bytes),
        in_place_(row.series.layout == Layout::kInPlace) {
    const Series& series = row.series;
    size_t offset = 0;
    if (series.layout == Layout::kMisaligned || series.layout == Layout::kStaggered) offset = 1;
    if (series.layout == Layout::kStaggered && !side.buffers.symmetric) {
      offset = (world.rank() + 1) % kSlackElements;
    }
    const size_t first =
        series.collective == Collective::kReduceScatter ? world.rank() * row.count : 0;
    const size_t element_bytes = Encoding::Of(series.type).bytes;
    send_ = static_cast<char*>(side.buffers.send.get()) + offset * element_bytes;
    char* recv = in_place_ ? send_ + first * element_bytes
                           : static_cast<char*>(side.buffers.recv.get()) + offset * element_bytes;
    call_ = {series.collective,
             series.op,
             send_,
             recv,
             row.count,
             row.bytes / element_bytes,
             series.type,
             ScalarOf(series.type),
             options.addends,
             options.norm_columns,
             row.group};
    call_.own_first = first;
    if (options.norm_columns == 0) return;
    call_.weight = Filled(options.norm_columns, element_bytes);
    call_.residual = Filled(row.count, element_bytes);
  }

  Result Take() {
    const Work call = [this] { side_.run(call_); };
    result_.side = side_.name;
    device_.Fill(send_, call_.send_count * call_.addends);
    MakeFirstCall(call);
    WarmUp(call);

    auto* gpu = dynamic_cast<Gpu*>(&device_);
    if (options_.eager || gpu == nullptr) {
      const Timing timing =
          TimePerCall(call, Repeated(call, result_.iterations), result_.iterations);
      result_.eager_us = timing.elapsed_us;
      if (gpu != nullptr) result_.host_us = timing.host_us;
      Verify(call);
    }
    if (options_.graph_launches > 0 && gpu != nullptr) {
      const Work step = [&] {
        if (product_) product_();
        call();
      };
      const Work replay = gpu->Capture(Repeated(step, result_.iterations));
      result_.graph_us = TimeInGraph(replay);
      if (product_)
        *result_.graph_us -= TimeInGraph(gpu->Capture(Repeated(product_, result_.iterations)));
      Verify(in_place_ ? gpu->Capture(call) : replay);
    }
    return result_;
  }

  Result Stress(std::mt19937& random) {
    std::minstd_rand own(random() + world_.rank() * 7919);
    const auto linger = [&own] {
      if (own() % 4 == 0) std::this_thread::sleep_for(std::chrono::microseconds(1 << own() % 12));
    };
    const Work call = [&] {
      linger();
      side_.run(call_);
    };
    // The earlier calls leave NaN in the library's buffers, so stale data shows in the last.
    const Work burst = [&, earlier = static_cast<int>(random() % 10)] {
      const size_t element_bytes = Encoding::Of(call_.type).bytes;
      device_.Poison(send_, call_.send_count * element_bytes);
      Repeated(call, earlier)();
      device_.Poison(call_.recv, call_.count * element_bytes);
      device_.Fill(send_, call_.send_count);
      call();
    };
    result_.side = side_.name;
    MakeFirstCall(burst);
    CountErrors();
    if (auto* gpu = dynamic_cast<Gpu*>(&device_); gpu != nullptr && random() % 4 == 0) {
      const Work replay = gpu->Capture(burst);
      linger();
      device_.Time(replay);
      CountErrors();
    }
    return result_;
  }

 private:
  void* Filled(size_t count, size_t element_bytes) {
    void* tensor = tensors_.emplace_back(device_.Allocate(count * element_bytes)).get();
    device_.Fill(tensor, count);
    return tensor;
  }

  void MakeFirstCall(const Work& call) {
    const Witness witness;
    device_.Time(call);
    result_.algorithm = witness.Algorithm();
    result_.specialised = witness.SawSpecialisedKernel();
    const bool expected = side_.kind == Side::Kind::kTruesum;
    if (result_.algorithm.empty() == expected) {
      throw std::runtime_error(fmt::format("by its counters, truesum {} the call of side {}",
                                           expected ? "did not see" : "took", side_.name));
    }
  }

  void WarmUp(const Work& call) {
    double calls = std::min(kMostCalls, kMostBytes / static_cast<double>(bytes_));
    if (const int warmups = options_.warmup_iterations; warmups > 0) {
      world_.Barrier();
      const double call_us = world_.Max(device_.Time(Repeated(call, warmups)).elapsed_us) / warmups;
      calls = std::min(calls, kMostMicroseconds / call_us);
      slow_ = call_us > kMostMicroseconds;
    }
    result_.iterations =
        options_.iterations > 0 ? options_.iterations : std::max(1, static_cast<int>(calls));
  }

  // Ranks leave a barrier at different times. The untimed `lead_in` brings them into step.
  Timing TimePerCall(const Work& lead_in, const Work& work, double calls) {
    std::vector<double> elapsed_us;
    std::vector<double> host_us;
    for (int repeat = 0; repeat < options_.repeats; ++repeat) {
      if (in_place_) device_.Fill(send_, call_.send_count);
      world_.Barrier();
      if (!slow_) lead_in();
      const Timing timing = device_.Time(work);
      elapsed_us.push_back(world_.Max(timing.elapsed_us));
      host_us.push_back(world_.Max(timing.host_us));
    }
    return {Median(elapsed_us) / calls, Median(host_us) / calls};
  }

  double TimeInGraph(const Work& replay) {
    const double calls = static_cast<double>(result_.iterations) * options_.graph_launches;
    device_.Time(replay);  // The first launch uploads the graph.
    return TimePerCall(replay, Repeated(replay, options_.graph_launches), calls).elapsed_us;
  }

  void Verify(const Work& work) {
    if (!options_.check || side_.kind == Side::Kind::kFloor) return;
    if (in_place_) {
      device_.Fill(send_, call_.send_count);
    } else {
      device_.Poison(call_.recv, call_.count * Encoding::Of(call_.type).bytes);
    }
    work();
    CountErrors();
  }

  void CountErrors() {
    const bool receives = call_.collective != Collective::kReduce || world_.rank() == 0;
    Call whole = call_;
    if (call_.collective != Collective::kReduceScatter) whole.group = 1;
    Errors own;
    ForEachPart(whole, Encoding::Of(call_.type).bytes, [&](const Call& part) {
      own += device_.Compare(part.recv, part.own_first, receives ? part.count : 0);
    });
    Errors total;
    for (const Errors& errors : world_.AllGather(own)) total += errors;
    if (!result_.errors || total.misrounded > result_.errors->misrounded) result_.errors = total;
  }

  const Options& options_;
  World& world_;
  Device& device_;
  const Side& side_;
  const Work& product_;
  size_t bytes_;
  bool in_place_;
  bool slow_ = false;  // So slow that a late start does not show.
  char* send_ = nullptr;
  std::vector<Buffer> tensors_;
  Call call_{};
  Result result_;
};

}  // namespace

Result Measure(const Options& options, World& world, Device& device, const Side& side,
               const Row& row, const Work& product) {
  return Measurement(options, world, device, side, row, product).Take();
}

Result VerifyUnderStress(const Options& options, World& world, Device& device, const Side& side,
                         const Row& row, std::mt19937& random) {
  const Work no_product;
  return Measurement(options, world, device, side, row, no_product).Stress(random);
}

std::string FindFault(const Row& row, const Result& result) {
  if (!result.errors) return {};
  if (IsExact(result.algorithm) && result.errors->misrounded > 0) {
    return fmt::format("{} of {} elements are wrong", result.errors->misrounded,
                       result.errors->elements);
  }
  // Rounded partial sums of the slow path's huge terms may overflow.
  if (row.series.data < Data::kSlowPath && !std::isfinite(result.errors->squared_error)) {
    return "some elements are not finite";
  }
  return {};
}

}  // namespace truesum::bench
