#include "plugin/nccl/comm/audit.h"

#include <algorithm>

#include "plugin/report/counters.h"
#include "plugin/report/reporter.h"
#include "plugin/report/summary.h"

namespace truesum::nccl {
namespace {

// Scratch holds NCCL's result, then the right one, and then the input.
constexpr int64_t kOutputElements = 16 << 10;
constexpr int64_t kInputElements = 128 << 10;

}  // namespace

void Audit::Close() {
  RetireErrorStats(reinterpret_cast<ErrorStats*>(stats_.get()));
  stats_.reset();
  scratch_.reset();
}

Status Audit::KeepInput(const Call& call, void* stream) {
  Device& device = team_.device();
  const Device::Scope scope(device, true);
  if (stats_ == nullptr) {
    // A rank that cannot sample must not leave the others waiting in Compare.
    constexpr size_t kBytes = sizeof(float) * (2 * kOutputElements + kInputElements);
    Status status = AllocateScratch(device, kBytes, &scratch_);
    if (status.ok())
      status = device.AllocatePinned(kTypeCount * kStatsThreads * sizeof(ErrorStats), &stats_);
    TRUESUM_TRY(team_.failure().Set(status));
    held_bytes_ = ScratchBytes(device, kBytes);
    TrackErrorStats(reinterpret_cast<ErrorStats*>(stats_.get()));
  }
  const Shape& shape = call.shape;
  elements_ = std::min({shape.count, kOutputElements, kInputElements / shape.outputs_per_input()});
  // NCCL's order of addition changes along a buffer, so samples move over it, alike on all ranks.
  offset_ = static_cast<int64_t>(Mix(0, calls_[static_cast<int>(call.type)]) >> 16) %
            (shape.count - elements_ + 1);

  char* input = scratch_.get() + call.Bytes(2 * kOutputElements);
  for (int part = 0; part < shape.outputs_per_input(); ++part) {
    TRUESUM_TRY(device.Copy(input + call.Bytes(part * elements_),
                            call.Input(shape.InputOffsetOf(part) + offset_), call.Bytes(elements_),
                            stream));
  }
  return {};
}

Status Audit::Compare(const Call& call, void* stream) {
  TRUESUM_TRY(team_.status());
  Device& device = team_.device();
  const Device::Scope scope(device);
  char* got = scratch_.get();
  const bool receives = call.shape.Receives(team_.rank());
  if (receives) TRUESUM_TRY(device.Copy(got, call.Output(offset_), call.Bytes(elements_), stream));
  std::vector<Call> sample = {{{call.shape.collective, team_.size(), elements_, call.shape.root},
                               call.type,
                               call.op,
                               got + call.Bytes(2 * kOutputElements),
                               got + call.Bytes(kOutputElements),
                               stream,
                               call.scalar}};
  TRUESUM_TRY(team_.Run(sample, stream, /*internal=*/true));
  if (!receives) return {};
  const auto type = static_cast<int>(call.type);
  ErrorStats* stats = reinterpret_cast<ErrorStats*>(stats_.get()) + type * kStatsThreads;
  const LocalJob job = {LocalJob::Kind::kCompare,
                        Sum(call.type, 2, 1, got, stats, elements_, 2,
                            static_cast<int64_t>(call.Bytes(kOutputElements)))};
  TRUESUM_TRY(device.Run(job, 1, stream));
  counters.audited[type].Add(call.input_bytes());
  NoteActivity();
  return {};
}

}  // namespace truesum::nccl
