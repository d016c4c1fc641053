// What a guest library needs of the process that it lives in: threads, forks and the host's name.

#ifndef TRUESUM_PLUGIN_BASE_PROCESS_H_
#define TRUESUM_PLUGIN_BASE_PROCESS_H_

#include <pthread.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <utility>

#include "plugin/base/status.h"

namespace truesum {

std::string HostName();

// Expands a file's name, in which %p is the process id and each of `fields`, such as "%h", is its
// text. The path is absolute, since the program may change its directory later. No name gives none.
std::string ExpandPath(const std::string& pattern, std::map<std::string, std::string> fields);

// Starts a thread that takes none of the program's signals. `body` must not throw. With a null
// `thread`, the new thread is detached.
Status StartThread(const char* name, std::function<void()> body, std::thread* thread = nullptr);

// A number that is different in a forked child, and cheaper to ask for than the process id.
int ForkCount();

// Adds a value to a digest. Digests only have to tell apart what honest ranks may confuse.
inline uint64_t Mix(uint64_t digest, uint64_t value) {
  const uint64_t product = (digest + value + 1) * 0x9E3779B97F4A7C15;
  return product ^ product >> 29;
}

// This thread's own T. Unlike a thread_local object, it is still valid in the exit handlers from
// which programs destroy their communicators.
template <class T>
T& PerThread() {
  thread_local T* object = nullptr;
  const auto create = []() __attribute__((cold, noinline)) {
    static const pthread_key_t key = [] {
      pthread_key_t created = 0;
      pthread_key_create(&created, [](void*) { delete std::exchange(object, nullptr); });
      return created;
    }();
    object = new T;
    pthread_setspecific(key, object);
    return object;
  };
  return *(object != nullptr ? object : create());
}

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BASE_PROCESS_H_
