// The symmetric windows that the program has registered with one communicator. NCCL maps such a
// window on all ranks, so the peer route can work on it directly.

#ifndef TRUESUM_PLUGIN_NCCL_COMM_WINDOWS_H_
#define TRUESUM_PLUGIN_NCCL_COMM_WINDOWS_H_

#include <atomic>
#include <mutex>
#include <vector>

#include "plugin/nccl/library/library.h"
#include "plugin/peer/shared_buffers.h"

namespace truesum::nccl {

// Map and buffers() are for the thread that runs a call. The others are safe from any thread, and
// never wait for that one.
class Windows {
 public:
  // NCCL writes `*out` by the time that the communicator is next ready.
  void Expect(void* data, size_t bytes, const ncclWindow_t* out);
  // Reads those handles, which must happen while the program's variables are still there.
  void Settle();
  bool unsettled() const { return unsettled_; }

  // Brings buffers() up to date.
  void Map(const Library& nccl, int ranks);
  void Forget(ncclWindow_t window);

  const SharedBuffers& buffers() const { return buffers_; }

 private:
  struct Window {
    void* data;
    size_t bytes;
    const ncclWindow_t* out;  // Null once settled.
    ncclWindow_t handle;
    uint64_t serial;  // All ranks register together, but each deregisters when it likes.
  };

  std::atomic<bool> unsettled_{false};
  std::atomic<bool> changed_{false};
  std::mutex mutex_;
  uint64_t registered_ = 0;
  std::vector<Window> new_;
  std::vector<ncclWindow_t> gone_;
  SharedBuffers buffers_;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_COMM_WINDOWS_H_
