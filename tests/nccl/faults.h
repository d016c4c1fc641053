// Breaks what truesum relies on, in the process that calls. With the double, these work on host
// memory. With NCCL itself they need libfaults.so, preloaded after truesum.

#ifndef TRUESUM_TESTS_NCCL_FAULTS_H_
#define TRUESUM_TESTS_NCCL_FAULTS_H_

#include "nccl.h"

namespace truesum::test {

enum class Fault {
  kNone,
  kMappingFails,   // Mapping a peer's memory fails.
  kMappingIsDead,  // It succeeds, but no write arrives.
  kPinningFails,   // Host memory of a megabyte or more cannot be pinned.
  kOldDriver,      // The GPU is of no use to truesum. It must be set before the first communicator.
  // Only the double has the rest.
  kReadsAreStale,   // Protocols work, but other reads of a peer's memory give zeros.
  kNoScratch,       // The network route gets no memory.
  kLittleScratch,   // It gets under 4 MiB.
  kNoPinnedMemory,  // Not even a page can be pinned.
};

inline constexpr char kNoFaults[] = "needs libfaults.so";

// Whether this process has the means for it.
bool CanInjectFaults();
void Inject(Fault fault);

// Makes NCCL fail this thread's next call of `function`, and returns the result that it will give.
ncclResult_t FailNextCall(const char* function);

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_NCCL_FAULTS_H_
