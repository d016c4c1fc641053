// Where a rank's data lives and its jobs run: a GPU, or the host, where everything is synchronous
// and streams are ignored.

#ifndef TRUESUM_PLUGIN_DEVICE_DEVICE_H_
#define TRUESUM_PLUGIN_DEVICE_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "kernels/group/group_job.h"
#include "kernels/local/local_job.h"
#include "kernels/network/network_job.h"
#include "kernels/protocol/job.h"
#include "plugin/base/descriptor.h"
#include "plugin/base/settings.h"
#include "plugin/base/status.h"
#include "plugin/plan/links.h"

namespace truesum {

// Mapped memory, which stays valid whatever becomes of the process that allocated it.
using Memory = std::shared_ptr<char>;

// This is plain data, since it travels between ranks.
struct DeviceFacts {
  bool gpu;
  bool native_atomics;
  int multiprocessors;
  char uuid[16];
  char bus_id[16];
};

// The streams of a group of calls. The calls run on `main`, and behave as if they were on all.
struct StreamSet {
  void* main = nullptr;
  std::vector<void*> others = {};
};

// Enqueues work on the stream that it is given.
using Enqueue = std::function<Status(void* stream)>;

// Recorded work, which holds up no other stream even in one hardware queue; see chain.h.
class Chain {
 public:
  virtual ~Chain() = default;
  // The jobs, if there are any, replace those of the last launch, and need the same kernels and
  // blocks.
  virtual Status Launch(const std::vector<NetworkJob>& jobs, void* stream) = 0;
};

class Device {
 public:
  // Holds the device current for this thread, then restores what the program had. For `set_up`,
  // allocating and waiting are allowed even while the thread captures a graph.
  class Scope {
   public:
    explicit Scope(Device& device, bool set_up = false) : device_(device), set_up_(set_up) {
      device.Enter(this);
    }
    ~Scope() { device_.Leave(this); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    friend class CudaDevice;
    Device& device_;
    bool set_up_;
    void* context_ = nullptr;
    int capture_mode_ = 0;
  };

  virtual ~Device() = default;

  virtual const DeviceFacts& facts() const = 0;
  virtual Access AccessTo(const DeviceFacts& /*peer*/) { return Access::kSameMemory; }
  virtual GpuTopology FindTopology() { return {}; }

  // With `handle`, other ranks can Import the memory. Graphs hold addresses, so memory that is
  // freed and allocated again must return to the same place: if `addresses` is given, it keeps that
  // place reserved from the first such call on.
  virtual Status Allocate(size_t bytes, Memory* memory, Descriptor* handle, Memory* addresses) = 0;
  virtual Status Import(const Descriptor& handle, size_t bytes, Memory* memory,
                        Memory* addresses) = 0;
  // Allocates zeroed host memory that jobs can reach at the same address.
  virtual Status AllocatePinned(size_t bytes, Memory* memory) = 0;
  // Lets jobs reach mapped host memory at the same address, for as long as this device lives.
  virtual Status Pin(size_t /*bytes*/, const Memory& /*memory*/) { return {}; }
  // Calls `use` with memory that lasts until the work that it enqueues on `stream` is done.
  virtual Status WithTemporary(size_t bytes, void* stream,
                               const std::function<Status(void*)>& use) = 0;
  virtual size_t FreeBytes() { return SIZE_MAX; }

  // A stream for set-up, apart from the program's.
  virtual void* own_stream() { return nullptr; }
  // Polls until own_stream() is idle. `keep_waiting` may be null, or end the wait with an error.
  virtual Status AwaitOwnStream(const std::function<Status()>& /*keep_waiting*/) { return {}; }
  // Waits for what `work` enqueues on own_stream(), and tells how long that ran.
  virtual Status Time(const std::function<Status()>& work, float* microseconds) = 0;
  virtual Status Fill(void* address, uint32_t word, size_t bytes) = 0;  // On own_stream().
  virtual Status Copy(void* to, const void* from, size_t bytes, void* stream) = 0;
  // Reads so many bytes from each address, at once and whatever the streams are waiting for.
  // Bytes that are being written may come back half old and half new.
  virtual Status Peek(const std::vector<const void*>& addresses, size_t bytes, void* to) = 0;

  // Runs the jobs in order, and sets `*started` once any of them has been enqueued.
  virtual Status Run(const std::vector<Job>& jobs, void* stream, bool* started) = 0;
  virtual Status Run(const std::vector<GroupJob>& jobs, void* stream, bool* started) = 0;
  virtual Status Run(const std::vector<NetworkJob>& jobs, void* stream) = 0;
  virtual Status Run(const LocalJob& job, int max_blocks, void* stream) = 0;
  virtual Status Run(const NormJob& job, bool releases_next_kernel, void* stream) = 0;
  // Records one of the program's events.
  virtual Status Record(void* /*event*/, void* /*stream*/) { return {}; }

  // Lets what `side` enqueues run beside whatever follows on `stream`, until Join makes the stream
  // wait for it. Join does nothing if there is no fork, and a second Fork adds to the first.
  virtual Status Fork(void* stream, const Enqueue& side) { return side(stream); }
  virtual Status Join(void* /*stream*/) { return {}; }
  // Captures what `work` enqueues on the stream that it is given, and launches that on `stream`.
  virtual Status AsOneGraph(void* stream, const Enqueue& work) { return work(stream); }
  // The same for later launches. `work` runs only network jobs, and NCCL. `*stop` must be
  // set before NCCL is aborted.
  virtual Status RecordChain(const Enqueue& /*work*/, const uint32_t* /*stop*/,
                             std::unique_ptr<Chain>* /*chain*/) {
    return Unsupported("the host has no graphs");
  }
  virtual bool IsCapturing(void* /*stream*/) { return false; }
  // Notes that NCCL launches a send or a receive on the stream. Returns whether it is the GPU's
  // first. That one needs larger stacks than NCCL's other kernels, and so waits for all that run.
  virtual bool NoteTransfer(void* /*stream*/) { return false; }

  // Calls run in issue order, whatever their streams, if each is enqueued between Begin and End.
  virtual Status Begin(const StreamSet& /*streams*/) { return {}; }
  virtual Status End(const StreamSet& /*streams*/) { return {}; }
  virtual bool CallsDone() { return true; }
  // Whether a graph holds some of those calls.
  virtual bool captured() const { return false; }
  // Without graph mixing, CallsDone cannot see a graph's replays. Only Synchronize, which waits for
  // the whole device, can tell that they are over.
  virtual bool has_unseen_replays() const { return false; }
  virtual void Synchronize() {}

 protected:
  virtual void Enter(Scope* /*scope*/) {}
  virtual void Leave(Scope* /*scope*/) {}
};

std::unique_ptr<Device> OpenHost();

// If the driver or the GPU is one that truesum's kernels cannot run on, this fails but still gives
// a device with a stream and pinned memory, which is enough to tell the other ranks.
Status OpenGpu(int ordinal, const Settings& settings, std::unique_ptr<Device>* device);

// Does now what would later wait for all running kernels: it loads truesum's kernels into the
// thread's current CUDA context, and gives GPU threads at least `stack_bytes` of stack. It does
// nothing without such a context, and leaves any failure for OpenGpu to report.
void PrepareCurrentGpu(size_t stack_bytes);

// What AllocateScratch takes for so many bytes.
size_t ScratchBytes(const Device& device, size_t bytes);

// Allocates memory that counts towards "bytes.scratch" while it lives.
Status AllocateScratch(Device& device, size_t bytes, Memory* memory, Descriptor* handle = nullptr,
                       Memory* addresses = nullptr);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_DEVICE_DEVICE_H_
