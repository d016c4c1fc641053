// What the program gave to ncclRedOpCreatePreMulSum, for each op that it has not destroyed.

#ifndef TRUESUM_PLUGIN_NCCL_COMM_SCALED_OPS_H_
#define TRUESUM_PLUGIN_NCCL_COMM_SCALED_OPS_H_

#include <map>
#include <mutex>
#include <optional>

#include "kernels/sum/sum.h"
#include "nccl.h"

namespace truesum::nccl {

struct ScaledOp {
  Type type;
  Scalar scalar;
};

struct ScaledOps {
  // It also guards NCCL's own table of ops, which has no lock. The program may destroy an op while
  // a thread of truesum's makes one. Nothing waits for a peer while holding it.
  std::mutex mutex;
  std::map<ncclRedOp_t, ScaledOp> by_handle;

  std::optional<ScaledOp> Find(ncclRedOp_t handle) {
    const std::lock_guard lock(mutex);
    const auto found = by_handle.find(handle);
    return found == by_handle.end() ? std::nullopt : std::optional(found->second);
  }
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_COMM_SCALED_OPS_H_
