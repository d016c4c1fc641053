#include "tests/nccl/faults.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

#include "kernels/protocol/scratch.h"
#include "tests/nccl/harness.h"

// These are in libfaults.so.
extern "C" void TestInject(truesum::test::Fault fault);
extern "C" void TestFailNextCall(const char* function);

namespace truesum::test {
namespace {

std::atomic<Fault> on_host{Fault::kNone};
// Sanitizers read these before they can run instrumented code.
size_t most_scratch = SIZE_MAX;
size_t most_pinned = SIZE_MAX;

bool IsPeerMemory(int file) {
  char target[64] = {};
  return readlink(("/proc/self/fd/" + std::to_string(file)).c_str(), target, sizeof(target) - 1) >
             0 &&
         std::string(target).find("memfd:truesum") != std::string::npos;
}

// Puts private memory in place of the pages that hold only the self-test's tensors.
void DetachProbe(char* scratch) {
  const int64_t page = getpagesize();
  const int64_t first = RoundUp(offsetof(Control, probe), page);
  const auto end = static_cast<int64_t>(offsetof(Control, probe) + sizeof(Probe)) / page * page;
  if (first < end) {
    mmap64(scratch + first, end - first, PROT_READ | PROT_WRITE,
           MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  }
}

}  // namespace

bool CanInjectFaults() { return OnDouble() || IF_PRESENT(TestInject) != nullptr; }

void Inject(Fault fault) {
  if (!OnDouble()) return IF_PRESENT(TestInject)(fault);
  if (fault == Fault::kPinningFails) fault = Fault::kMappingFails;  // The host pins nothing.
  if (fault == Fault::kOldDriver) setenv("FAKE_NCCL_DEVICE", "4096", 1);
  on_host = fault;
  most_scratch = fault == Fault::kLittleScratch ? 4 << 20 : SIZE_MAX;
  if (fault == Fault::kNoScratch) most_scratch = (1 << 20) - 1;
  most_pinned = fault == Fault::kNoPinnedMemory ? 0 : SIZE_MAX;
}

ncclResult_t FailNextCall(const char* function) {
  if (OnDouble()) {
    IF_PRESENT(FakeNcclFail)(function, 0, ncclSystemError);
    return ncclSystemError;
  }
  IF_PRESENT(TestFailNextCall)(function);
  return ncclInvalidArgument;
}

}  // namespace truesum::test

// Stands in front of libc's, to break truesum's peer memory. Sanitizers call it while they start.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" __attribute__((no_sanitize("address", "thread", "undefined"))) void* mmap(
    void* address, size_t bytes, int protection, int flags, int file, off_t offset) noexcept {
  using truesum::test::Fault;
  const size_t* most =
      (flags & MAP_SHARED) != 0 ? &truesum::test::most_pinned : &truesum::test::most_scratch;
  if (file < 0 && bytes > __atomic_load_n(most, __ATOMIC_RELAXED)) {
    errno = ENOMEM;
    return MAP_FAILED;
  }
  const Fault fault = file < 0 ? Fault::kNone : truesum::test::on_host.load();
  if ((fault == Fault::kMappingFails || fault == Fault::kMappingIsDead) &&
      truesum::test::IsPeerMemory(file)) {
    if (fault == Fault::kMappingFails) {
      errno = ENOMEM;
      return MAP_FAILED;
    }
    flags = (flags & ~MAP_SHARED) | MAP_PRIVATE;
  }
  void* mapping = mmap64(address, bytes, protection, flags, file, offset);
  if (fault == Fault::kReadsAreStale && truesum::test::IsPeerMemory(file))
    truesum::test::DetachProbe(static_cast<char*>(mapping));
  return mapping;
}
