// Programs that load NCCL at run time, in one copy or two. This one links none.

#include <dlfcn.h>
#include <gmock/gmock.h>

#include "tests/fake_nccl/fake_nccl.h"
#include "tests/nccl/counters.h"
#include "tests/support/processes.h"

#define FIND(library, name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))

extern "C" bool ClientReduce();
extern "C" void ClientLookUp(void* scope, const char* name, void** address);

namespace truesum::test {
namespace {

using testing::HasSubstr;

constexpr char kNewer[] = "tests/fake_nccl/libnccl.so.2";
constexpr char kOlder[] = "tests/fake_nccl/libnccl-older.so.2";
constexpr char kNewerClient[] = "tests/nccl/libnewer_client.so";
constexpr char kOlderClient[] = "tests/nccl/libolder_client.so";

void* Open(const char* path, int scope = RTLD_LOCAL) {
  void* library = dlopen(path, RTLD_NOW | scope);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return library;
}

uint64_t Calls(void* nccl, const char* function) { return FIND(nccl, FakeNcclCalls)(function); }

// Sums 256, 1 and 1, which a rounding per hop leaves at 256.
void ExpectExactSumThrough(void* nccl, const Process& process) {
  ncclUniqueId id;
  ncclComm_t comm = nullptr;
  ASSERT_EQ(FIND(nccl, ncclGetUniqueId)(&id), ncclSuccess);
  process.Broadcast(&id, sizeof(id));
  ASSERT_EQ(FIND(nccl, ncclCommInitRank)(&comm, 3, id, process.rank), ncclSuccess);
  const Tally tally;
  const auto all_reduce = FIND(nccl, ncclAllReduce);
  uint16_t bits = process.rank == 0 ? 0x4380 : 0x3F80;
  float wide = 1;
  EXPECT_EQ(FIND(nccl, ncclGroupStart)(), ncclSuccess);
  EXPECT_EQ(all_reduce(&bits, &bits, 1, ncclBfloat16, ncclSum, comm, nullptr), ncclSuccess);
  EXPECT_EQ(all_reduce(&wide, &wide, 1, ncclFloat32, ncclSum, comm, nullptr), ncclSuccess);
  EXPECT_EQ(wide, 1);
  EXPECT_EQ(FIND(nccl, ncclGroupEnd)(), ncclSuccess);
  EXPECT_EQ(bits, 0x4381);
  EXPECT_EQ(wide, 3);
  EXPECT_EQ(tally["calls.taken"], 1);
  EXPECT_EQ(FIND(nccl, ncclCommDestroy)(comm), ncclSuccess);
}

void ExpectEachCopyUsed(int times) {
  for (const char* path : {kNewer, kOlder}) {
    for (const char* function : {"ncclCommInitRank", "ncclAllReduce", "ncclCommDestroy"}) {
      EXPECT_EQ(Calls(Open(path), function), static_cast<uint64_t>(times))
          << path << " " << function;
    }
  }
}

TEST(Loading, DlsymClientsGetExactSums) {
  RunProcesses(3, {}, [](const Process& process) { ExpectExactSumThrough(Open(kNewer), process); });
}

TEST(Loading, DlsymClientsOfTwoCopiesEachReachTheirOwn) {
  for (const int scope : {RTLD_LOCAL, RTLD_GLOBAL}) {
    RunProcesses(3, {}, [&](const Process& process) {
      void* copies[] = {Open(kNewer, scope), Open(kOlder)};
      for (int i = 0; i < 4; ++i) ExpectExactSumThrough(copies[i % 2], process);
      ExpectEachCopyUsed(2);
    });
  }
}

TEST(Loading, LinkedClientsOfTwoLocalCopiesEachReachTheirOwn) {
  RunProcesses(1, {}, [](const Process&) {
    void* clients[] = {Open(kNewerClient), Open(kOlderClient)};
    for (int i = 0; i < 4; ++i) EXPECT_TRUE(FIND(clients[i % 2], ClientReduce)());
    EXPECT_EQ(Counter("calls.taken"), 4U);
    ExpectEachCopyUsed(2);
  });
}

TEST(Loading, AGlobalCopyComesBeforeALinkedClientsOwn) {
  RunProcesses(1, {}, [](const Process&) {
    void* global = Open(kNewer, RTLD_GLOBAL);
    EXPECT_TRUE(FIND(Open(kOlderClient), ClientReduce)());
    EXPECT_EQ(Calls(global, "ncclAllReduce"), 1U);
    EXPECT_EQ(Calls(Open(kOlder), "ncclAllReduce"), 0U);
  });
}

TEST(Loading, AFunctionIsOfferedOnlyByACopyThatHasIt) {
  RunProcesses(1, {}, [](const Process&) {
    EXPECT_THAT(LibraryOf(dlsym(Open(kNewer), "ncclAllReduceConfig")), HasSubstr("libtruesum"));
    EXPECT_EQ(dlsym(Open(kOlder), "ncclAllReduceConfig"), nullptr);
    EXPECT_THAT(dlerror(), HasSubstr("ncclAllReduceConfig"));
  });
}

TEST(Loading, WithoutNcclNoneOfItsNamesIsFound) {
  RunProcesses(1, {}, [](const Process&) {
    for (void* scope : {static_cast<void*>(RTLD_DEFAULT), Open(nullptr), Open("libm.so.6")}) {
      EXPECT_EQ(dlsym(scope, "ncclAllReduce"), nullptr);
      EXPECT_NE(dlerror(), nullptr);
    }
  });
}

TEST(Loading, LookUpsStillDependOnTheirCaller) {
  RunProcesses(1, {}, [](const Process&) {
    const auto look_up = FIND(Open(kOlderClient), ClientLookUp);
    void* address = nullptr;
    for (void* scope : {static_cast<void*>(RTLD_DEFAULT), RTLD_NEXT}) {
      look_up(scope, "FakeNcclCalls", &address);
      EXPECT_THAT(LibraryOf(address), HasSubstr("libnccl-older"));
      EXPECT_EQ(dlsym(scope, "FakeNcclCalls"), nullptr);
    }
    look_up(RTLD_NEXT, "ncclAllReduce", &address);
    EXPECT_THAT(LibraryOf(address), HasSubstr("libnccl-older"));
    look_up(RTLD_NEXT, "ClientReduce", &address);
    EXPECT_EQ(address, nullptr);
    // From truesum's place in the search order, this would not be found.
    EXPECT_NE(dlsym(RTLD_NEXT, "truesum_version"), nullptr);
  });
}

}  // namespace
}  // namespace truesum::test
