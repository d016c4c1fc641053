// Where buffers live and calls run: a GPU and its stream, or the host.

#ifndef TRUESUM_COMMAND_DEVICE_DEVICE_H_
#define TRUESUM_COMMAND_DEVICE_DEVICE_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "command/cases/case.h"
#include "command/cases/pattern.h"

namespace truesum::bench {

using Buffer = std::shared_ptr<void>;
using Work = std::function<void()>;

class Stopwatch {
 public:
  double Microseconds() const {
    return std::chrono::duration<double, std::micro>(Clock::now() - start_).count();
  }
  double Seconds() const { return Microseconds() / 1e6; }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

struct Timing {
  double elapsed_us;
  double host_us;  // Of that, the time that the host took to issue the work.
};

class Device {
 public:
  virtual ~Device() = default;

  // As the C API takes them: -1 and null on the host.
  virtual int ordinal() const = 0;
  virtual void* stream() const = 0;
  bool is_gpu() const { return ordinal() >= 0; }

  virtual Buffer Allocate(size_t bytes) = 0;
  virtual void Synchronize() = 0;

  // Chooses the data for Fill and Compare.
  virtual void Load(Pattern pattern) = 0;
  virtual void Fill(void* input, size_t count) = 0;
  virtual void Poison(void* output, size_t bytes) = 0;
  // `output` holds the results from index `first` on.
  virtual Errors Compare(const void* output, size_t first, size_t count) = 0;
  virtual void Copy(void* to, const void* from, size_t bytes) = 0;

  // Issues `work` and waits for it.
  virtual Timing Time(const Work& work) = 0;
};

std::unique_ptr<Device> MakeHostDevice();

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_DEVICE_DEVICE_H_
