#include "plugin/nccl/comm/windows.h"

#include <algorithm>

namespace truesum::nccl {

void Windows::Expect(void* data, size_t bytes, const ncclWindow_t* out) {
  const std::lock_guard lock(mutex_);
  new_.push_back({data, bytes, out, nullptr, ++registered_});
  changed_ = unsettled_ = true;
}

void Windows::Settle() {
  const std::lock_guard lock(mutex_);
  for (Window& window : new_) {
    if (window.out != nullptr) window.handle = *std::exchange(window.out, nullptr);
  }
  unsettled_ = false;
}

void Windows::Map(const Library& nccl, int ranks) {
  if (!changed_) return;
  Settle();
  const std::lock_guard lock(mutex_);
  changed_ = false;
  for (ncclWindow_t window : std::exchange(gone_, {})) buffers_.Remove(window);
  for (const Window& window : std::exchange(new_, {})) {
    if (window.handle == nullptr || nccl.ncclGetPeerDevicePointer == nullptr) continue;
    SharedBuffer buffer = {
        window.handle, window.serial, static_cast<char*>(window.data), window.bytes, {}};
    for (int peer = 0; peer < ranks; ++peer) {
      void* view = nullptr;
      nccl.ncclGetPeerDevicePointer(window.handle, 0, peer, &view);
      if (view != nullptr) buffer.views.push_back(static_cast<char*>(view));
    }
    if (static_cast<int>(buffer.views.size()) == ranks) buffers_.Add(buffer);
  }
}

void Windows::Forget(ncclWindow_t window) {
  const std::lock_guard lock(mutex_);
  const auto unmapped = std::find_if(new_.begin(), new_.end(), [&](const Window& known) {
    return (known.out != nullptr ? *known.out : known.handle) == window;
  });
  if (unmapped != new_.end()) {
    new_.erase(unmapped);
  } else {
    gone_.push_back(window);
    changed_ = true;
  }
}

}  // namespace truesum::nccl
