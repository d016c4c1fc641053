#include "plugin/nccl/comm/warm_up.h"

#include <algorithm>
#include <array>

#include "plugin/nccl/comm/lifecycle.h"

namespace truesum::nccl {
namespace {

// NCCL chooses its algorithm by the bytes, so a sum of any type becomes one of bf16.
Shape ShapeOfWarmUp(const Call& sum) {
  constexpr size_t kMostInputBytes = 512 << 10;
  Shape shape = sum.shape;
  const auto bytes = static_cast<int64_t>(std::min(sum.input_bytes(), kMostInputBytes));
  shape.count = std::max<int64_t>(1, bytes / 2 / shape.outputs_per_input());
  return shape;
}

ncclResult_t SumInPlace(const Library& nccl, ncclComm_t comm, const Shape& shape, int rank,
                        char* data, cudaStream_t stream) {
  if (shape.rooted())
    return nccl.ncclReduce(data, data, shape.count, ncclBfloat16, ncclSum, shape.root, comm,
                           stream);
  return (shape.gathers() ? nccl.ncclAllReduce : nccl.ncclReduceScatter)(
      data, data + 2 * shape.InputOffsetOf(rank), shape.count, ncclBfloat16, ncclSum, comm, stream);
}

}  // namespace

Status WarmNcclUp(const Library& nccl, ncclComm_t comm, Team& team, const Allgather& allgather,
                  const std::optional<Call>& first_sum, bool secret, Memory* zeros) {
  Device& device = team.device();
  const Device::Scope scope(device, true);
  const Shape shape = first_sum ? ShapeOfWarmUp(*first_sum) : Shape{};
  const bool ready = first_sum && device.AllocatePinned(2 * shape.input_elements(), zeros).ok();

  const bool capturing = ready && device.IsCapturing(first_sum->stream);

  // Ranks that disagree on the shape would hang in NCCL, while truesum's own sum tells them so. If
  // only some capture, the sum would have another place in each rank's order of calls.
  using Offer = std::array<int64_t, 4>;
  Offer mine = {ready ? (capturing ? 2 : 1) : 0};
  if (!secret) mine = {mine[0], shape.count, static_cast<int64_t>(shape.collective), shape.root};
  std::vector<Offer> all(team.size());
  TRUESUM_TRY(allgather(&mine, all.data(), sizeof mine));
  if (!ready || std::count(all.begin(), all.end(), mine) != team.size()) return {};

  TRUESUM_TRY(team.failure().Get());  // After an abort, NCCL may have freed the communicator.
  // A graph would repeat the sum at each replay.
  void* stream = capturing ? device.own_stream() : first_sum->stream;
  const ncclResult_t result = SumInPlace(*nccl.bare, comm, shape, team.rank(), zeros->get(),
                                         static_cast<cudaStream_t>(stream));
  // NCCL's settings may leave it no algorithm for this collective, which truesum does not need.
  if (result == ncclInvalidUsage || result == ncclInternalError) return {};
  return AwaitNccl(nccl, comm, team.failure(), result);
}

}  // namespace truesum::nccl
