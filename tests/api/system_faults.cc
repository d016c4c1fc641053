#include "tests/api/system_faults.h"

#include <dlfcn.h>
#include <linux/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

namespace truesum::test {

Mappings& SharedMappings() {
  static Mappings mappings;
  return mappings;
}

ThreadFault& NewThreads() {
  static ThreadFault fault = ThreadFault::kNone;
  return fault;
}

extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*body)(void*), void* argument) {
  if (NewThreads() == ThreadFault::kFails) return EAGAIN;
  if (std::exchange(NewThreads(), ThreadFault::kNone) == ThreadFault::kStalls) sleep(kStallSeconds);
  return reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"))(
      thread, attributes, body, argument);
}

extern "C" void* mmap(void* address, size_t bytes, int protection, int flags, int file,
                      off_t offset) {
  struct stat facts = {};
  bool doomed = false;
  if (file < 0 && bytes >= 2 << 20 && SharedMappings().doomed != nullptr) {
    syscall(SYS_mmap, std::exchange(SharedMappings().doomed, nullptr),
            SharedMappings().doomed_bytes, PROT_READ | PROT_WRITE,
            MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  }
  if ((flags & MAP_SHARED) != 0 && file >= 0 && fstat(file, &facts) == 0 &&
      S_ISREG(facts.st_mode)) {
    Mappings& mappings = SharedMappings();
    if (facts.st_nlink != 0) ++mappings.named;
    if ((facts.st_mode & (S_IRWXG | S_IRWXO)) != 0) ++mappings.open_to_others;
    const int nth = ++mappings.seen - mappings.healthy;
    const bool faulty = nth > 0 && nth <= mappings.faulty;
    if (faulty && mappings.fault == MappingFault::kFails) {
      errno = ENOMEM;
      return reinterpret_cast<void*>(-1);
    }
    if (faulty && mappings.fault == MappingFault::kDead) {
      flags = (flags & ~MAP_SHARED) | MAP_PRIVATE | MAP_ANONYMOUS;
      file = -1;
    }
    doomed = faulty && mappings.fault == MappingFault::kDiesLater;
  }
  auto* mapped =
      reinterpret_cast<void*>(syscall(SYS_mmap, address, bytes, protection, flags, file, offset));
  if (doomed) {
    SharedMappings().doomed = mapped;
    SharedMappings().doomed_bytes = bytes;
  }
  return mapped;
}

}  // namespace truesum::test
