// ncclMemAlloc and symmetric windows, on memory files that peers open through /proc.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>

#include "tests/fake_nccl/core.h"

struct ncclWindow_vidmem {
  size_t bytes;
  std::vector<char*> peers;  // Null where a rank's memory is not from ncclMemAlloc.
};

namespace fake_nccl {
namespace {

struct Allocation {
  int file;
  size_t bytes;
};

std::mutex allocations_mutex;
std::map<char*, Allocation, std::greater<>> allocations;

char* Map(int file, size_t bytes, off_t offset) {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
  Require(address != MAP_FAILED, "mmap failed", ncclSystemError);
  return static_cast<char*>(address);
}

// "OFFSET PATH", or nothing for memory that cannot be shared.
std::string Locate(char* buffer) {
  const std::lock_guard lock(allocations_mutex);
  const auto found = allocations.lower_bound(buffer);
  if (found == allocations.end() || buffer >= found->first + found->second.bytes) return "";
  return std::to_string(buffer - found->first) + " /proc/" + std::to_string(getpid()) + "/fd/" +
         std::to_string(found->second.file);
}

char* MapPeer(const std::string& location, size_t bytes) {
  if (location.empty()) return nullptr;
  const int file = open(location.c_str() + location.find('/'), O_RDWR | O_CLOEXEC);
  char* address = Map(file, bytes, std::stol(location));
  close(file);
  return address;
}

}  // namespace
}  // namespace fake_nccl

using namespace fake_nccl;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): nccl.h has its own style.
extern "C" {

ncclResult_t pncclMemAlloc(void** pointer, size_t bytes) {
  return Call(__func__, [&] {
    const int file = memfd_create("fake-nccl", MFD_CLOEXEC);
    Require(ftruncate(file, static_cast<off_t>(bytes)) == 0, "no memory", ncclSystemError);
    *pointer = Map(file, bytes, 0);
    const std::lock_guard lock(allocations_mutex);
    allocations[static_cast<char*>(*pointer)] = {file, bytes};
  });
}

ncclResult_t pncclMemFree(void* pointer) {
  return Call(__func__, [&] {
    const std::lock_guard lock(allocations_mutex);
    const auto entry = allocations.extract(static_cast<char*>(pointer));
    Require(!entry.empty(), "not from ncclMemAlloc");
    munmap(pointer, entry.mapped().bytes);
    close(entry.mapped().file);
  });
}

ncclResult_t pncclCommRegister(ncclComm_t comm, void* buffer, size_t /*bytes*/, void** handle) {
  return Call(__func__, [&] {
    RequireReady(comm);
    *handle = buffer;
  });
}

ncclResult_t pncclCommDeregister(ncclComm_t comm, void* /*handle*/) {
  return Call(__func__, [&] { RequireComm(comm); });
}

// As in NCCL, *window is written when the group ends, and a bad argument does not fail the group.
ncclResult_t pncclCommWindowRegister(ncclComm_t comm, void* buffer, size_t bytes,
                                     ncclWindow_t* window, int /*flags*/) {
  if (buffer == nullptr) return Call(__func__, [] { Require(false, "invalid pointer"); });
  return Started(GroupedCall(__func__, [&] {
    RequireReady(comm);
    *window = nullptr;
    WorkFor(comm).tasks.emplace_back([=] {
      auto made = std::make_unique<ncclWindow_vidmem>();
      made->bytes = bytes;
      for (const std::string& location :
           comm->transport.AllGather(kBootstrap, Locate(static_cast<char*>(buffer)))) {
        made->peers.push_back(MapPeer(location, bytes));
      }
      comm->transport.AllGather(kBootstrap, "");
      *window = made.release();
    });
  }));
}

ncclResult_t pncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window) {
  return Call(__func__, [&] {
    RequireComm(comm);
    const std::unique_ptr<ncclWindow_vidmem> owned(window);
    if (owned == nullptr) return;
    for (char* peer : owned->peers) {
      if (peer != nullptr) munmap(peer, owned->bytes);
    }
  });
}

ncclResult_t pncclGetPeerDevicePointer(ncclWindow_t window, size_t offset, int peer,
                                       void** pointer) {
  return Call(__func__, [&] {
    Require(window != nullptr && static_cast<size_t>(peer) < window->peers.size() &&
                offset < window->bytes,
            "invalid window, peer or offset");
    *pointer = window->peers[peer] != nullptr ? window->peers[peer] + offset : nullptr;
  });
}

}  // extern "C"

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

FAKE_NCCL_ALIAS(ncclMemAlloc);
FAKE_NCCL_ALIAS(ncclMemFree);
FAKE_NCCL_ALIAS(ncclCommRegister);
FAKE_NCCL_ALIAS(ncclCommDeregister);
FAKE_NCCL_ALIAS(ncclCommWindowRegister);
FAKE_NCCL_ALIAS(ncclCommWindowDeregister);
FAKE_NCCL_ALIAS(ncclGetPeerDevicePointer);
