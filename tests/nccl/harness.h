// What the plain NCCL programs here share. They run with libtruesum.so preloaded, and are linked
// either with the test double, where memory is the host's, or with NCCL itself.

#ifndef TRUESUM_TESTS_NCCL_HARNESS_H_
#define TRUESUM_TESTS_NCCL_HARNESS_H_

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/fake_nccl/fake_nccl.h"
#include "tests/nccl/counters.h"
#include "tests/support/buffer.h"
#include "tests/support/data.h"
#include "tests/support/same_bits.h"

// Throws unless `call` gives ncclSuccess.
#define CHECK_NCCL(call) ::truesum::test::CheckNccl((call), #call)

// A function that only some libraries have, or null.
#define IF_PRESENT(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_DEFAULT, #name))

namespace truesum::test {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

inline constexpr char kNoGpu[] = "needs a GPU";
inline constexpr char kOnlyOnDouble[] = "needs the test double";

bool OnDouble();
bool CanRun();

// kHost on the double. Otherwise the rank's GPU, which becomes current.
int UseDeviceOf(int rank);

void CheckNccl(ncclResult_t result, const char* what);

// Waits while `result`, from a call on `comm`, says that it is in progress.
ncclResult_t Settle(ncclComm_t comm, ncclResult_t result = ncclInProgress);

ncclConfig_t NonBlocking();

// From ncclMemAlloc.
std::shared_ptr<void> NcclMemory(size_t bytes);

// The variable's value, or "".
std::string Environment(const char* name);

double SecondsSince(std::chrono::steady_clock::time_point start);
void SleepMilliseconds(int milliseconds);

// Does nothing on the host.
class Stream {
 public:
  explicit Stream(int device);
  cudaStream_t get() const { return stream_.get(); }
  void Synchronize() const;
  // Holds up later work on this stream, but not the caller.
  void Delay(int milliseconds) const;

 private:
  std::shared_ptr<CUstream_st> stream_;
};

// One rank of a ready communicator, which it destroys unless `comm` has been set to null.
struct Member {
  explicit Member(ncclComm_t handle);
  Member(const ncclUniqueId& id, int own_rank, int ranks, ncclConfig_t* config = nullptr);
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member();

  ncclResult_t AsyncError() const;
  ncclResult_t Abort();

  ncclComm_t comm;
  int rank;
  int size;
  int device;
  Stream stream;
};

enum Collective { kAllReduce, kReduceScatter };

struct Spec {
  Collective collective = kAllReduce;
  size_t count = 1001;  // Of the output.
  ncclRedOp_t op = ncclSum;
  Pattern pattern = Pattern::kNormal;
  bool in_place = false;
  size_t offset = 0;
};

// Both collectives and both ops, at sizes that take different algorithms.
std::vector<Spec> MixedSpecs();

// One rank's side of a bf16 reduction, with its buffers and its expected result.
class Call {
 public:
  explicit Call(const Member& member, const Spec& spec = {}, uint64_t seed = 1);
  Call(const Member& member, const Spec& spec, GuardedBuffer input, GuardedBuffer output);

  // Gives the call new inputs, and poisons its output.
  void Fill(uint64_t seed);

  ncclResult_t Issue() const { return Issue(member_.stream.get()); }
  ncclResult_t Issue(cudaStream_t stream) const;

  // Issues the call and waits for it. Gives its error, whether that comes at once or later.
  ncclResult_t Run() const;

  uint16_t* send() const { return input_.data(); }
  uint16_t* recv() const;
  const Data& data() const { return data_; }

  // These wait for the member's stream.
  Elements Result() const;
  bool Untouched() const { return Result() == Elements(spec_.count, kPoison); }
  bool AllNan() const { return Result() == Elements(spec_.count, kNanBits); }
  // The correctly rounded bits; in fp32 and atomic mode, within fp32 mode's bound.
  testing::AssertionResult Right() const;

 private:
  size_t First() const;

  const Member& member_;
  Spec spec_;
  Data data_;
  GuardedBuffer input_;
  GuardedBuffer output_;
};

// Runs MixedSpecs, and checks the results and that truesum computed them.
void ExpectTakenAndRight(const Member& member);

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_NCCL_HARNESS_H_
