// The host as a Device. Shared memory is a memfd: it has no name that could outlive a crash.

#include <sys/mman.h>
#include <sys/stat.h>

#include <chrono>
#include <cstring>
#include <map>
#include <mutex>

#include "kernels/launch/run_host.h"
#include "plugin/device/device.h"

namespace truesum {
namespace {

// The writer is NCCL, which takes no lock of ours. Peek's callers allow for a torn result.
[[gnu::no_sanitize_thread]] void CopyWhileWritten(char* to, const void* from, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) to[i] = static_cast<const volatile char*>(from)[i];
}

Status Map(int flags, int descriptor, size_t bytes, Memory* memory) {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, descriptor, 0);
  if (address == MAP_FAILED) return SystemError("mmap");
  *memory = Memory(static_cast<char*>(address), [bytes](char* at) { munmap(at, bytes); });
  return {};
}

// Ranks that are threads share one mapping of a file, so that a race between them is one that
// ThreadSanitizer can see.
Status MapOnce(const Descriptor& file, size_t bytes, Memory* memory) {
  static std::mutex mutex;
  static auto* mapped = new std::map<ino_t, std::weak_ptr<char>>;
  struct stat facts = {};
  if (fstat(file.number(), &facts) != 0) return SystemError("fstat");
  const std::lock_guard lock(mutex);
  for (auto entry = mapped->begin(); entry != mapped->end();) {
    entry = entry->second.expired() ? mapped->erase(entry) : std::next(entry);
  }
  *memory = (*mapped)[facts.st_ino].lock();
  if (*memory == nullptr) TRUESUM_TRY(Map(MAP_SHARED, file.number(), bytes, memory));
  (*mapped)[facts.st_ino] = *memory;
  return {};
}

class HostDevice final : public Device {
 public:
  const DeviceFacts& facts() const override { return facts_; }

  Status Allocate(size_t bytes, Memory* memory, Descriptor* handle,
                  Memory* /*addresses*/) override {
    if (handle == nullptr) return Map(MAP_PRIVATE | MAP_ANONYMOUS, -1, bytes, memory);
    *handle = Descriptor(memfd_create("truesum", MFD_CLOEXEC));
    if (!handle->valid()) return SystemError("memfd_create");
    if (fchmod(handle->number(), S_IRUSR | S_IWUSR) != 0) return SystemError("fchmod");
    if (ftruncate(handle->number(), static_cast<off_t>(bytes)) != 0)
      return SystemError("ftruncate");
    return MapOnce(*handle, bytes, memory);
  }

  Status Import(const Descriptor& handle, size_t bytes, Memory* memory,
                Memory* /*addresses*/) override {
    return MapOnce(handle, bytes, memory);
  }

  Status AllocatePinned(size_t bytes, Memory* memory) override {
    return Map(MAP_SHARED | MAP_ANONYMOUS, -1, bytes, memory);
  }

  Status WithTemporary(size_t bytes, void* /*stream*/,
                       const std::function<Status(void*)>& use) override {
    return use(std::vector<char>(bytes).data());
  }

  Status Time(const std::function<Status()>& work, float* microseconds) override {
    const auto start = std::chrono::steady_clock::now();
    TRUESUM_TRY(work());
    *microseconds =
        std::chrono::duration<float, std::micro>(std::chrono::steady_clock::now() - start).count();
    return {};
  }

  Status Fill(void* address, uint32_t word, size_t bytes) override {
    std::fill_n(static_cast<uint32_t*>(address), bytes / sizeof word, word);
    return {};
  }

  Status Copy(void* to, const void* from, size_t bytes, void* /*stream*/) override {
    memcpy(to, from, bytes);
    return {};
  }

  Status Peek(const std::vector<const void*>& addresses, size_t bytes, void* to) override {
    for (size_t i = 0; i < addresses.size(); ++i)
      CopyWhileWritten(static_cast<char*>(to) + i * bytes, addresses[i], bytes);
    return {};
  }

  Status Run(const std::vector<Job>& jobs, void* /*stream*/, bool* started) override {
    *started = true;
    for (const Job& job : jobs) RunOnHost(job);
    return {};
  }

  Status Run(const std::vector<GroupJob>& jobs, void* /*stream*/, bool* started) override {
    *started = true;
    for (const GroupJob& job : jobs) RunOnHost(job);
    return {};
  }

  Status Run(const std::vector<NetworkJob>& jobs, void* /*stream*/) override {
    for (const NetworkJob& job : jobs) RunOnHost(job);
    return {};
  }

  Status Run(const LocalJob& job, int /*max_blocks*/, void* /*stream*/) override {
    RunOnHost(job);
    return {};
  }

  Status Run(const NormJob& job, bool /*releases_next_kernel*/, void* /*stream*/) override {
    RunOnHost(job);
    return {};
  }

 private:
  DeviceFacts facts_ = {};
};

}  // namespace

std::unique_ptr<Device> OpenHost() { return std::make_unique<HostDevice>(); }

}  // namespace truesum
