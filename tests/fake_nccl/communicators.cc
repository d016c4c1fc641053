// Every way to make, ask about and end a communicator, after NCCL's init.cc.

#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <utility>

#include "tests/fake_nccl/core.h"

namespace fake_nccl {
namespace {

thread_local bool skip_next_rendezvous = false;

// As NCCL's, an id has a number and then the address of its root. Nothing listens there.
struct Id {
  uint64_t number;
  sockaddr_in root;
};

std::string IdText(const ncclUniqueId& id) {
  Id own = {};
  std::memcpy(&own, &id, sizeof own);
  return std::to_string(own.number);
}

void StoreId(const std::string& text, ncclUniqueId* id) {
  Require(id != nullptr, "uniqueId argument is NULL");
  const Id own = {std::stoull(text), {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}}};
  *id = {};
  std::memcpy(id, &own, sizeof own);
}

std::string NewId() {
  std::random_device random;
  return std::to_string(uint64_t{random()} << 32 | random());
}

std::string ChildId(ncclComm_t parent, const std::string& how) {
  return std::to_string(std::hash<std::string>()(parent->id + "/" + how));
}

std::string GrownId(ncclComm_t parent) {
  return ChildId(parent, "grow " + std::to_string(parent->children));
}

bool IsBlocking(const ncclConfig_t* config, ncclComm_t parent) {
  if (config == nullptr) return parent == nullptr || parent->blocking;
  Require(config->magic == NCCL_API_MAGIC, "ncclConfig_t argument not initialized");
  return config->blocking != 0;
}

std::shared_ptr<ncclComm> NewComm(const std::string& id, int rank, int size, bool blocking) {
  Require(rank >= 0 && rank < size, "invalid rank");
  auto comm = std::make_shared<ncclComm>();
  comm->id = id;
  comm->rank = rank;
  comm->size = size;
  comm->blocking = blocking;
  return comm;
}

Work& AddJob(ncclComm_t comm, std::function<void()> job) {
  Work& work = WorkFor(comm);
  work.on_own_thread = true;
  work.tasks.push_back(std::move(job));
  return work;
}

// The handle is given out at once, and is usable when the group has ended.
void Init(ncclComm_t* handle, const std::string& id, int rank, int size, bool blocking) {
  Require(handle != nullptr, "newcomm argument is NULL");
  const std::shared_ptr<ncclComm> comm = NewComm(id, rank, size, blocking);
  comm->self = comm;
  comm->state = ncclInProgress;
  *handle = comm.get();
  AddJob(comm.get(), [comm = comm.get(), alone = std::exchange(skip_next_rendezvous, false)] {
    if (!alone) comm->transport.Connect(comm->id, comm->rank, comm->size);
    if (comm->blocking) comm->state = ncclSuccess;
  });
}

// Runs on the parent's job thread, and only then gives out the handle.
void InitChild(ncclComm_t parent, const std::string& id, const std::vector<int>& members,
               bool blocking, ncclComm_t* handle) {
  const auto rank = std::find(members.begin(), members.end(), parent->rank) - members.begin();
  const auto child =
      NewComm(id, static_cast<int>(rank), static_cast<int>(members.size()), blocking);
  child->transport.Connect(id, child->rank, child->size);
  child->self = child;
  __atomic_store_n(handle, child.get(), __ATOMIC_RELEASE);
}

void Split(ncclComm_t parent, int color, int key, bool blocking, ncclComm_t* handle) {
  const std::string how = std::to_string(parent->children++) + " " + std::to_string(color);
  const int mine[2] = {color, key};
  const std::vector<std::string> all =
      parent->transport.AllGather(kBootstrap, {reinterpret_cast<const char*>(mine), sizeof(mine)});
  if (color == NCCL_SPLIT_NOCOLOR) return;
  std::vector<int> members;
  std::vector<int> keys;
  for (int rank = 0; rank < parent->size; ++rank) {
    int theirs[2];
    std::memcpy(theirs, all[rank].data(), sizeof(theirs));
    keys.push_back(theirs[1]);
    if (theirs[0] == color) members.push_back(rank);
  }
  std::sort(members.begin(), members.end(),
            [&](int a, int b) { return std::pair(keys[a], a) < std::pair(keys[b], b); });
  InitChild(parent, ChildId(parent, how), members, blocking, handle);
}

// Ends the communicator's running work, and leaves it able to have children.
void Interrupt(ncclComm_t comm) {
  comm->aborted = true;
  const std::lock_guard lock(comm->running);
  comm->aborted = false;
}

void Release(ncclComm_t comm) {
  AddJob(comm, [comm] {
    comm->magic = 0;
    comm->self.reset();
  }).ends_comm = true;
}

ncclResult_t Describe(const char* function, ncclComm_t comm, int ncclComm::* field, int* value) {
  return Call(function, [&] {
    RequireReady(comm);
    Require(value != nullptr, "output argument is NULL");
    *value = field != nullptr ? comm->*field : Setting("FAKE_NCCL_DEVICE", -1);
  });
}

ncclResult_t SetSuspended(const char* function, ncclComm_t comm, bool suspended) {
  return GroupedCall(function, [&] {
    RequireReady(comm);
    Require(comm->suspended != suspended, "already in that state", ncclInvalidUsage);
    AddJob(comm, [=] {
      comm->transport.AllGather(kBootstrap, "");
      comm->suspended = suspended;
    });
  });
}

}  // namespace
}  // namespace fake_nccl

using namespace fake_nccl;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): nccl.h has its own style.
void FakeNcclSkipNextRendezvous() { skip_next_rendezvous = true; }

ncclResult_t pncclGetUniqueId(ncclUniqueId* id) {
  return Call(__func__, [&] { StoreId(NewId(), id); });
}

ncclResult_t pncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return GroupedCall(__func__, [&] { Init(comm, IdText(id), rank, size, true); });
}

ncclResult_t pncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                     ncclConfig_t* config) {
  return GroupedCall(__func__,
                     [&] { Init(comm, IdText(id), rank, size, IsBlocking(config, nullptr)); });
}

ncclResult_t pncclCommInitRankScalable(ncclComm_t* comm, int size, int rank, int id_count,
                                       ncclUniqueId* ids, ncclConfig_t* config) {
  return GroupedCall(__func__, [&] {
    Require(id_count > 0 && ids != nullptr, "no unique id");
    Init(comm, IdText(ids[0]), rank, size, IsBlocking(config, nullptr));
  });
}

ncclResult_t pncclCommInitAll(ncclComm_t* comms, int size, const int* /*devices*/) {
  return GroupedCall(__func__, [&] {
    Require(comms != nullptr && size > 0, "invalid comms or ndev");
    const std::string id = NewId();
    for (int rank = 0; rank < size; ++rank) Init(&comms[rank], id, rank, size, true);
  });
}

ncclResult_t pncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* child,
                            ncclConfig_t* config) {
  return Started(GroupedCall(__func__, [&] {
    RequireReady(comm);
    Require(child != nullptr, "newcomm argument is NULL");
    *child = nullptr;
    AddJob(comm,
           [=, blocking = IsBlocking(config, comm)] { Split(comm, color, key, blocking, child); });
  }));
}

ncclResult_t pncclCommShrink(ncclComm_t comm, int* excluded, int excluded_count, ncclComm_t* child,
                             ncclConfig_t* config, int flags) {
  return Started(GroupedCall(__func__, [&] {
    RequireComm(comm);
    if ((flags & NCCL_SHRINK_ABORT) != 0) Interrupt(comm);
    Require(child != nullptr && excluded != nullptr && excluded_count > 0, "invalid argument");
    std::vector<int> members;
    std::string how = "shrink";
    for (int rank = 0; rank < comm->size; ++rank) {
      if (std::count(excluded, excluded + excluded_count, rank) == 0) {
        members.push_back(rank);
        how += " " + std::to_string(rank);
      } else {
        Require(rank != comm->rank, "an excluded rank called ncclCommShrink");
      }
    }
    RequireReady(comm);
    *child = nullptr;
    AddJob(comm, [=, blocking = IsBlocking(config, comm)] {
      InitChild(comm, ChildId(comm, how), members, blocking, child);
    });
  }));
}

ncclResult_t pncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* id) {
  return Call(__func__, [&] {
    RequireReady(comm);
    StoreId(GrownId(comm), id);
  });
}

ncclResult_t pncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId* id, int rank,
                           ncclComm_t* grown, ncclConfig_t* config) {
  return Started(GroupedCall(__func__, [&] {
    if (comm == nullptr) {
      Require(id != nullptr, "new ranks must pass a uniqueId");
      Init(grown, IdText(*id), rank, size, IsBlocking(config, nullptr));
      return;
    }
    RequireReady(comm);
    Require(rank == -1 && size > comm->size, "existing ranks pass rank -1 and a larger size");
    Init(grown, GrownId(comm), comm->rank, size, IsBlocking(config, comm));
    ++comm->children;
  }));
}

ncclResult_t pncclCommFinalize(ncclComm_t comm) {
  return GroupedCall(__func__, [&] {
    if (comm == nullptr) return;
    RequireReady(comm);
    Require(!comm->finalized.exchange(true), "already finalized");
    AddJob(comm, [] {});
  });
}

ncclResult_t pncclCommRevoke(ncclComm_t comm, int flags) {
  return GroupedCall(__func__, [&] {
    if (comm == nullptr) return;
    RequireComm(comm);
    Require(flags == NCCL_REVOKE_DEFAULT && !comm->finalized.exchange(true), "cannot revoke");
    comm->revoked = true;
    Interrupt(comm);
    AddJob(comm, [] {});
  });
}

ncclResult_t pncclCommDestroy(ncclComm_t comm) {
  return GroupedCall(__func__, [&] {
    if (comm == nullptr) return;
    RequireReady(comm);
    Release(comm);
  });
}

ncclResult_t pncclCommAbort(ncclComm_t comm) {
  return GroupedCall(__func__, [&] {
    if (comm == nullptr) return;
    RequireComm(comm);
    comm->aborted = true;
    Release(comm);
  });
}

ncclResult_t pncclCommSuspend(ncclComm_t comm, int /*flags*/) {
  return SetSuspended(__func__, comm, true);
}

ncclResult_t pncclCommResume(ncclComm_t comm) { return SetSuspended(__func__, comm, false); }

ncclResult_t pncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value) {
  return Call(__func__, [&] {
    RequireReady(comm);
    Require(value != nullptr, "value argument is NULL");
    *value = stat == ncclStatGpuMemSuspended && comm->suspended ? 1 : 0;
  });
}

extern "C" ncclResult_t pncclSetEncryption(const void* /*config*/) {
  return Call(__func__, [] {});
}

ncclResult_t pncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  return Call(__func__, [&] {
    RequireComm(comm);
    Require(state != nullptr, "asyncError argument is NULL");
    *state = comm->state;
  });
}

ncclResult_t pncclCommCount(ncclComm_t comm, int* count) {
  return Describe(__func__, comm, &ncclComm::size, count);
}

ncclResult_t pncclCommUserRank(ncclComm_t comm, int* rank) {
  return Describe(__func__, comm, &ncclComm::rank, rank);
}

ncclResult_t pncclCommCuDevice(ncclComm_t comm, int* device) {
  return Describe(__func__, comm, nullptr, device);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

FAKE_NCCL_ALIAS(ncclGetUniqueId);
FAKE_NCCL_ALIAS(ncclCommInitRank);
FAKE_NCCL_ALIAS(ncclCommInitRankConfig);
FAKE_NCCL_ALIAS(ncclCommInitRankScalable);
FAKE_NCCL_ALIAS(ncclCommInitAll);
FAKE_NCCL_ALIAS(ncclCommSplit);
FAKE_NCCL_ALIAS(ncclCommShrink);
FAKE_NCCL_ALIAS(ncclCommGetUniqueId);
FAKE_NCCL_ALIAS(ncclCommGrow);
FAKE_NCCL_ALIAS(ncclCommFinalize);
FAKE_NCCL_ALIAS(ncclCommRevoke);
FAKE_NCCL_ALIAS(ncclCommDestroy);
FAKE_NCCL_ALIAS(ncclCommAbort);
FAKE_NCCL_ALIAS(ncclCommSuspend);
FAKE_NCCL_ALIAS(ncclCommResume);
FAKE_NCCL_ALIAS(ncclCommMemStats);
FAKE_NCCL_ALIAS(ncclSetEncryption);
FAKE_NCCL_ALIAS(ncclCommGetAsyncError);
FAKE_NCCL_ALIAS(ncclCommCount);
FAKE_NCCL_ALIAS(ncclCommUserRank);
FAKE_NCCL_ALIAS(ncclCommCuDevice);
