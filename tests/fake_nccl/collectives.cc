// Collectives, sends and receives, after NCCL's enqueue.cc. Reductions go in rank order and round
// to the element type at every hop, and a mean multiplies by a rounded 1/n first, as NCCL's does.

#include <algorithm>
#include <climits>
#include <cstring>
#include <type_traits>

#include "tests/fake_nccl/core.h"

namespace fake_nccl {
namespace {

// Calls `visit` with an element of `type` and one of the type that it is computed in.
template <typename Visitor>
auto WithType(ncclDataType_t type, Visitor visit) {
  // NOLINTBEGIN(bugprone-branch-clone): the branches differ in their types.
  switch (type) {
    case ncclInt8:
      return visit(int8_t{}, int64_t{});
    case ncclUint8:
      return visit(uint8_t{}, uint64_t{});
    case ncclInt32:
      return visit(int32_t{}, int64_t{});
    case ncclUint32:
      return visit(uint32_t{}, uint64_t{});
    case ncclInt64:
      return visit(int64_t{}, int64_t{});
    case ncclUint64:
      return visit(uint64_t{}, uint64_t{});
    case ncclFloat16:
      return visit(__half{}, float{});
    case ncclFloat32:
      return visit(float{}, float{});
    case ncclFloat64:
      return visit(double{}, double{});
    case ncclBfloat16:
      return visit(__nv_bfloat16{}, float{});
    case ncclFloat8e4m3:
      return visit(__nv_fp8_e4m3{}, float{});
    case ncclFloat8e5m2:
      return visit(__nv_fp8_e5m2{}, float{});
    default:
      throw Failure(ncclInvalidArgument, "invalid type");
  }
  // NOLINTEND(bugprone-branch-clone)
}

size_t Bytes(size_t count, ncclDataType_t type) {
  return count * WithType(type, [](auto element, auto) { return sizeof(element); });
}

// NOLINTBEGIN(bugprone-signed-char-misuse): int8 is a number.
template <typename T, typename Wide>
void Fold(const std::vector<std::string>& inputs, ncclRedOp_t op, std::vector<std::string> scalars,
          char* out) {
  using Wrapping = std::conditional_t<std::is_integral_v<Wide>, uint64_t, Wide>;
  const auto load = [](const std::string& bytes, size_t at) {
    T element;
    std::memcpy(static_cast<void*>(&element), bytes.data() + at, sizeof(T));
    return Wide(element);
  };
  if (op == ncclAvg && !std::is_integral_v<Wide>) {
    const T reciprocal(Wide(1) / Wide(inputs.size()));
    scalars.assign(inputs.size(), {reinterpret_cast<const char*>(&reciprocal), sizeof(T)});
  }
  for (size_t at = 0; at < inputs[0].size(); at += sizeof(T)) {
    const auto term = [&](size_t rank) {
      const Wide value = load(inputs[rank], at);
      return scalars.empty() ? value : Wide(T(value * load(scalars[rank], 0)));
    };
    Wide total = term(0);
    for (size_t rank = 1; rank < inputs.size(); ++rank) {
      const Wide next = term(rank);
      total = Wide(T(op == ncclProd  ? Wide(Wrapping(total) * Wrapping(next))
                     : op == ncclMax ? std::max(total, next)
                     : op == ncclMin ? std::min(total, next)
                                     : Wide(Wrapping(total) + Wrapping(next))));
    }
    const T result(op == ncclAvg && scalars.empty() ? total / Wide(inputs.size()) : total);
    std::memcpy(out + at, &result, sizeof(T));
  }
}
// NOLINTEND(bugprone-signed-char-misuse)

// The scalar of a pre-multiplied sum; none for a built-in op.
std::optional<Scalar> ScalarOf(ncclRedOp_t op, ncclComm_t comm) {
  if (op >= 0 && op < ncclNumOps) return std::nullopt;
  const auto index = static_cast<size_t>(op) - ncclNumOps;
  Require(index < comm->scalars.size() && comm->scalars[index].has_value(),
          "reduction operation " + std::to_string(op) + " unknown to this communicator");
  return comm->scalars[index];
}

// Checks a call as NCCL does. A non-blocking communicator keeps the error for good.
ncclResult_t Enqueue(const char* function, ncclComm_t comm, int peer,
                     const std::function<void()>& add) {
  return GroupedCall(function, [&] {
    RequireComm(comm);
    Require(!comm->revoked, "communicator was revoked", ncclInvalidUsage);
    try {
      RequireReady(comm);
      Require(!comm->finalized && !comm->suspended, "finalized or suspended", ncclInvalidUsage);
      Require(peer >= 0 && peer < comm->size, "invalid root or peer");
      add();
    } catch (const Failure& failure) {
      if (!comm->blocking) comm->state = failure.result;
      throw;
    }
  });
}

constexpr int kEveryRank = -1;

// Each of `from` gives each of `to` the `count` elements at send + stride * count * (its rank).
// The pieces are reduced with `op` if there is one, and else laid end to end.
struct Pattern {
  int from;
  int to;
  size_t stride;
  std::optional<ncclRedOp_t> op;
};

ncclResult_t Collective(const char* function, const void* send, void* recv, size_t count,
                        ncclDataType_t type, ncclComm_t comm, Pattern pattern) {
  return Enqueue(function, comm, std::max({pattern.from, pattern.to, 0}), [&] {
    const size_t bytes = Bytes(count, type);
    const std::optional<Scalar> scalar = ScalarOf(pattern.op.value_or(ncclSum), comm);
    if (count == 0) return;
    Require(!scalar || scalar->type == type, "the type does not match that of the operation");
    WorkFor(comm).tasks.emplace_back([=] {
      const auto among = [](int who, int rank) { return who == kEveryRank || who == rank; };
      for (int peer = 0; peer < comm->size && among(pattern.from, comm->rank); ++peer) {
        if (!among(pattern.to, peer)) continue;
        const char* piece = static_cast<const char*>(send) + pattern.stride * bytes * peer;
        comm->transport.Post(peer, kCollective, {piece, bytes});
        if (!scalar) continue;
        const char* value = scalar->address != nullptr ? scalar->address : scalar->bytes.data();
        comm->transport.Post(peer, kCollective, {value, Bytes(1, type)});
      }
      std::vector<std::string> pieces;
      std::vector<std::string> scalars;
      for (int peer = 0; peer < comm->size && among(pattern.to, comm->rank); ++peer) {
        if (!among(pattern.from, peer)) continue;
        pieces.push_back(comm->transport.Take(peer, kCollective));
        Require(pieces.back().size() == bytes, "ranks are in different calls", ncclInvalidUsage);
        if (scalar) scalars.push_back(comm->transport.Take(peer, kCollective));
      }
      comm->transport.Flush();
      char* out = static_cast<char*>(recv);
      if (pattern.op && !pieces.empty()) {
        WithType(type, [&](auto element, auto wide) {
          Fold<decltype(element), decltype(wide)>(pieces, *pattern.op, scalars, out);
        });
      } else {
        for (const std::string& piece : pieces) out += piece.copy(out, bytes);
      }
    });
  });
}

ncclResult_t PointToPoint(const char* function, const void* send, void* recv, size_t count,
                          ncclDataType_t type, int peer, ncclComm_t comm) {
  return Enqueue(function, comm, peer, [&] {
    const size_t bytes = Bytes(count, type);
    if (bytes > 0) WorkFor(comm).transfers.push_back({send, recv, bytes, peer});
  });
}

ncclResult_t Configured(const char* function, const void* config,
                        const std::function<ncclResult_t()>& call) {
  if (config == nullptr || static_cast<const CollectiveConfig*>(config)->magic == NCCL_API_MAGIC) {
    return call();
  }
  return GroupedCall(function, [] { Require(false, "ncclCollConfig_t argument not initialized"); });
}

}  // namespace
}  // namespace fake_nccl

using namespace fake_nccl;  // NOLINT(google-build-using-namespace)

extern "C" {

ncclResult_t pncclAllReduce(const void* send, void* recv, size_t count, ncclDataType_t type,
                            ncclRedOp_t op, ncclComm_t comm, cudaStream_t /*stream*/) {
  return Collective(__func__, send, recv, count, type, comm, {kEveryRank, kEveryRank, 0, op});
}

ncclResult_t pncclReduceScatter(const void* send, void* recv, size_t count, ncclDataType_t type,
                                ncclRedOp_t op, ncclComm_t comm, cudaStream_t /*stream*/) {
  return Collective(__func__, send, recv, count, type, comm, {kEveryRank, kEveryRank, 1, op});
}

ncclResult_t pncclAllReduceConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                                  ncclRedOp_t op, ncclComm_t comm, cudaStream_t /*stream*/,
                                  const void* config) {
  return Configured(__func__, config, [&, function = __func__] {
    return Collective(function, send, recv, count, type, comm, {kEveryRank, kEveryRank, 0, op});
  });
}

ncclResult_t pncclReduceScatterConfig(const void* send, void* recv, size_t count,
                                      ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                                      cudaStream_t /*stream*/, const void* config) {
  return Configured(__func__, config, [&, function = __func__] {
    return Collective(function, send, recv, count, type, comm, {kEveryRank, kEveryRank, 1, op});
  });
}

ncclResult_t pncclReduce(const void* send, void* recv, size_t count, ncclDataType_t type,
                         ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t /*stream*/) {
  const int to = root == kEveryRank ? INT_MAX : root;  // Either is invalid as a root.
  return Collective(__func__, send, recv, count, type, comm, {kEveryRank, to, 0, op});
}

ncclResult_t pncclAllGather(const void* send, void* recv, size_t count, ncclDataType_t type,
                            ncclComm_t comm, cudaStream_t /*stream*/) {
  return Collective(__func__, send, recv, count, type, comm, {kEveryRank, kEveryRank, 0, {}});
}

ncclResult_t pncclAlltoAll(const void* send, void* recv, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t /*stream*/) {
  return Collective(__func__, send, recv, count, type, comm, {kEveryRank, kEveryRank, 1, {}});
}

ncclResult_t pncclBroadcast(const void* send, void* recv, size_t count, ncclDataType_t type,
                            int root, ncclComm_t comm, cudaStream_t /*stream*/) {
  return Collective(__func__, send, recv, count, type, comm, {root, kEveryRank, 0, {}});
}

ncclResult_t pncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        cudaStream_t /*stream*/) {
  return Collective(__func__, buffer, buffer, count, type, comm, {root, kEveryRank, 0, {}});
}

ncclResult_t pncclGather(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t /*stream*/) {
  return Collective(__func__, send, recv, count, type, comm, {kEveryRank, root, 0, {}});
}

ncclResult_t pncclScatter(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                          ncclComm_t comm, cudaStream_t /*stream*/) {
  return Collective(__func__, send, recv, count, type, comm, {root, kEveryRank, 1, {}});
}

ncclResult_t pncclSend(const void* send, size_t count, ncclDataType_t type, int peer,
                       ncclComm_t comm, cudaStream_t /*stream*/) {
  return PointToPoint(__func__, send, nullptr, count, type, peer, comm);
}

ncclResult_t pncclRecv(void* recv, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                       cudaStream_t /*stream*/) {
  return PointToPoint(__func__, nullptr, recv, count, type, peer, comm);
}

ncclResult_t pncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                       ncclScalarResidence_t residence, ncclComm_t comm) {
  return Call(__func__, [&] {
    RequireReady(comm);
    auto& slots = comm->scalars;
    const auto is_free = [](const auto& slot) { return !slot.has_value(); };
    const size_t slot = std::find_if(slots.begin(), slots.end(), is_free) - slots.begin();
    if (slot == slots.size()) slots.emplace_back();
    const auto* value = static_cast<const char*>(scalar);
    slots[slot] = residence == ncclScalarDevice ? Scalar{type, value, ""}
                                                : Scalar{type, nullptr, {value, Bytes(1, type)}};
    *op = static_cast<ncclRedOp_t>(ncclNumOps + slot);
  });
}

ncclResult_t pncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return Call(__func__, [&] {
    RequireComm(comm);
    Require(ScalarOf(op, comm).has_value(), "operator is a builtin");
    comm->scalars[op - ncclNumOps].reset();
  });
}

}  // extern "C"

FAKE_NCCL_ALIAS(ncclAllReduce);
FAKE_NCCL_ALIAS(ncclReduceScatter);
FAKE_NCCL_ALIAS(ncclAllReduceConfig);
FAKE_NCCL_ALIAS(ncclReduceScatterConfig);
FAKE_NCCL_ALIAS(ncclReduce);
FAKE_NCCL_ALIAS(ncclAllGather);
FAKE_NCCL_ALIAS(ncclAlltoAll);
FAKE_NCCL_ALIAS(ncclBroadcast);
FAKE_NCCL_ALIAS(ncclBcast);
FAKE_NCCL_ALIAS(ncclGather);
FAKE_NCCL_ALIAS(ncclScatter);
FAKE_NCCL_ALIAS(ncclSend);
FAKE_NCCL_ALIAS(ncclRecv);
FAKE_NCCL_ALIAS(ncclRedOpCreatePreMulSum);
FAKE_NCCL_ALIAS(ncclRedOpDestroy);
