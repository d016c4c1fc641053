// Replaces mmap and pthread_create in the program, to watch and break what set-up needs of them.

#ifndef TRUESUM_TESTS_API_SYSTEM_FAULTS_H_
#define TRUESUM_TESTS_API_SYSTEM_FAULTS_H_

#include <cstddef>

namespace truesum::test {

enum class MappingFault {
  kNone,
  kFails,
  kDead,  // It succeeds, but is private: no write arrives.
  // It turns dead when the process next maps anonymous megabytes, as it does for the trials.
  kDiesLater,
};

struct Mappings {
  MappingFault fault = MappingFault::kNone;
  int healthy = 0;       // So many mappings come before the fault.
  int faulty = 1 << 30;  // So many have it.

  int seen = 0;
  int named = 0;  // Files that have a name, and so could outlive the process.
  int open_to_others = 0;
  void* doomed = nullptr;
  size_t doomed_bytes = 0;
};

enum class ThreadFault {
  kNone,
  kFails,
  kStalls,  // The next thread starts only after kStallSeconds, as if the process had been stopped.
};
constexpr int kStallSeconds = 9;
ThreadFault& NewThreads();

// Of shared files, in this process.
Mappings& SharedMappings();

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_API_SYSTEM_FAULTS_H_
