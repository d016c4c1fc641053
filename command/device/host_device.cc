#include <fmt/format.h>

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "command/cases/element.h"
#include "command/device/device.h"

namespace truesum::bench {
namespace {

class HostDevice : public Device {
 public:
  int ordinal() const override { return -1; }
  void* stream() const override { return nullptr; }

  Buffer Allocate(size_t bytes) override {
    void* memory = nullptr;
    if (posix_memalign(&memory, 4096, bytes) != 0) {
      throw std::runtime_error(fmt::format("cannot allocate {} bytes of host memory", bytes));
    }
    return {memory, std::free};
  }

  void Synchronize() override {}

  void Load(Pattern pattern) override { pattern_ = std::move(pattern); }

  void Fill(void* input, size_t count) override {
    for (size_t index = 0; index < count; ++index)
      pattern_.encoding.Store(input, index, pattern_.input[index % kPeriod]);
  }

  void Poison(void* output, size_t bytes) override { std::memset(output, 0xFF, bytes); }

  Errors Compare(const void* output, size_t first, size_t count) override {
    Errors errors;
    for (size_t index = 0; index < count; ++index) {
      const size_t phase = (first + index) % kPeriod;
      Tally(pattern_.encoding, pattern_.encoding.Load(output, index), pattern_.expected[phase],
            pattern_.exact[phase], errors);
    }
    return errors;
  }

  void Copy(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }

  Timing Time(const Work& work) override {
    const Stopwatch stopwatch;
    work();
    const double elapsed_us = stopwatch.Microseconds();
    return {elapsed_us, elapsed_us};
  }

 private:
  Pattern pattern_;
};

}  // namespace

std::unique_ptr<Device> MakeHostDevice() { return std::make_unique<HostDevice>(); }

}  // namespace truesum::bench
