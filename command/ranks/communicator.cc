#include "command/ranks/communicator.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <stdexcept>
#include <utility>

#include "command/cases/element.h"

#define CALL_NCCL(name, ...) Check(TRUESUM_NCCL(library_, name)(__VA_ARGS__), #name)

namespace truesum::bench {
namespace {

ncclDataType_t NcclTypeOf(const Call& call) {
  constexpr ncclDataType_t kTypes[] = {ncclBfloat16, ncclFloat16, ncclFloat32, ncclFloat8e4m3,
                                       ncclFloat8e5m2};
  return kTypes[static_cast<int>(call.type)];
}

}  // namespace

NcclLibrary::NcclLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_LAZY)) {
  link_map* map = nullptr;
  if (handle_ == nullptr || dlinfo(handle_, RTLD_DI_LINKMAP, &map) != 0) {
    throw std::runtime_error(
        fmt::format("cannot load NCCL ({}); name the library with --nccl", dlerror()));
  }
  path_ = map->l_name;
  TRUESUM_REAL_NCCL(*this, ncclGetVersion)(&version_code_);
}

std::string NcclLibrary::version() const {
  return fmt::format("{}.{}.{}", version_code_ / 10000, version_code_ / 100 % 100,
                     version_code_ % 100);
}

void* NcclLibrary::FindSymbol(const char* name) const {
  void* symbol = dlsym(handle_, name);
  if (symbol == nullptr) throw std::runtime_error(path_ + " has no function " + name);
  return symbol;
}

Communicator::Communicator(const NcclLibrary& library, World& world, void* stream)
    : library_(library),
      stream_(static_cast<cudaStream_t>(stream)),
      in_front_{TRUESUM_NCCL(library, ncclAllReduce), TRUESUM_NCCL(library, ncclReduceScatter),
                TRUESUM_NCCL(library, ncclReduce), TRUESUM_NCCL(library, ncclGroupStart),
                TRUESUM_NCCL(library, ncclGroupEnd)},
      real_{TRUESUM_REAL_NCCL(library, ncclAllReduce),
            TRUESUM_REAL_NCCL(library, ncclReduceScatter), TRUESUM_REAL_NCCL(library, ncclReduce),
            TRUESUM_REAL_NCCL(library, ncclGroupStart), TRUESUM_REAL_NCCL(library, ncclGroupEnd)} {
  ncclUniqueId id{};
  if (world.rank() == 0) CALL_NCCL(ncclGetUniqueId, &id);
  id = world.AllGather(id).front();
  CALL_NCCL(ncclCommInitRank, &comm_, world.size(), id, world.rank());
}

Communicator::~Communicator() {
  if (comm_ != nullptr) TRUESUM_NCCL(library_, ncclCommDestroy)(comm_);
}

void Communicator::ReduceWithTruesum(const Call& call) const {
  Reduce(in_front_, call, NcclTypeOf(call));
}

void Communicator::ReduceWithNccl(const Call& call) const { Reduce(real_, call, NcclTypeOf(call)); }

void Communicator::ReduceWithNccl(const Call& call, const float* send, float* recv) const {
  Call wide = call;
  wide.send = send;
  wide.recv = recv;
  wide.own_first = 0;
  Reduce(real_, wide, ncclFloat32);
}

Buffer Communicator::AllocateWindow(size_t bytes) {
  bytes = (bytes / NCCL_WIN_REQUIRED_ALIGNMENT + 1) * NCCL_WIN_REQUIRED_ALIGNMENT;
  void* address = nullptr;
  CALL_NCCL(ncclMemAlloc, &address, bytes);
  const Buffer memory(address, TRUESUM_NCCL(library_, ncclMemFree));
  const auto deregister = TRUESUM_NCCL(library_, ncclCommWindowDeregister);
  ncclWindow_t window = nullptr;
  CALL_NCCL(ncclCommWindowRegister, comm_, address, bytes, &window, NCCL_WIN_COLL_SYMMETRIC);
  return {address, [this, memory, deregister, window](void*) {
            if (comm_ != nullptr) deregister(comm_, window);
          }};
}

void Communicator::CheckHealth() const {
  ncclResult_t state = ncclSuccess;
  CALL_NCCL(ncclCommGetAsyncError, comm_, &state);
  Check(state, "a reduction");
}

void Communicator::Abort() {
  if (comm_ != nullptr) TRUESUM_NCCL(library_, ncclCommAbort)(std::exchange(comm_, nullptr));
}

void Communicator::Reduce(const Entries& entries, const Call& call, ncclDataType_t type) const {
  const auto entry =
      call.collective == Collective::kAllReduce ? entries.all_reduce : entries.reduce_scatter;
  const ncclRedOp_t op = OpFor(call);
  if (call.group > 1) Check(entries.group_start(), "a group");
  ForEachPart(call, Encoding::Of(call.type).bytes, [&](const Call& part) {
    Check(
        call.collective == Collective::kReduce
            ? entries.reduce(part.send, part.recv, part.count, type, op, /*root=*/0, comm_, stream_)
            : entry(part.send, part.recv, part.count, type, op, comm_, stream_),
        "a reduction");
  });
  if (call.group > 1) Check(entries.group_end(), "a group");
}

ncclRedOp_t Communicator::OpFor(const Call& call) const {
  if (call.op != Op::kScaled) return call.op == Op::kSum ? ncclSum : ncclAvg;
  const auto [op, fresh] = scaled_ops_.emplace(call.type, ncclSum);
  uint32_t scalar = call.scalar;
  if (fresh)
    CALL_NCCL(ncclRedOpCreatePreMulSum, &op->second, &scalar, NcclTypeOf(call),
              ncclScalarHostImmediate, comm_);
  return op->second;
}

void Communicator::Check(ncclResult_t result, const char* what) const {
  if (result == ncclSuccess) return;
  throw std::runtime_error(fmt::format("{} failed: {}: {}", what,
                                       TRUESUM_NCCL(library_, ncclGetErrorString)(result),
                                       TRUESUM_NCCL(library_, ncclGetLastError)(comm_)));
}

}  // namespace truesum::bench
