#include "kernels/launch/run_cuda.h"

#include "kernels/launch/entries.h"

namespace truesum {

static const void* EntryFor(const NetworkJob& job, bool several) {
  return NetworkEntry<Backend::kCuda>(job.stage, job.row.kind, job.node.operation.type, several);
}

cudaError_t LoadKernels(KernelFacts* facts) {
  cudaFuncAttributes attributes = {};
  cudaError_t error = cudaSuccess;
  const auto load = [&](const void* entry) {
    if (error == cudaSuccess && entry != nullptr) error = cudaFuncGetAttributes(&attributes, entry);
    facts->stack_bytes = std::max(facts->stack_bytes, attributes.localSizeBytes);
  };
  for (int ranks = 2; ranks <= kMaxPeerRanks; ranks *= 2) {
    for (int variant = 0; variant < kVariantCount; ++variant) {
      load(MixedPipelineEntry<Backend::kCuda>(variant, ranks));
      load(GroupEntry<Backend::kCuda>(variant, ranks));
      for (int kernel = 0; kernel < kKernelCount; ++kernel)
        load(FindEntry<Backend::kCuda>(static_cast<Kernel>(kernel), variant, ranks));
    }
  }
  for (const void* entry : NormEntries()) load(entry);
  using Stage = NetworkJob::Stage;
  for (int type = 0; type < kTypeCount; ++type) {
    load(LocalEntry<Backend::kCuda>(static_cast<Type>(type)));
    for (const Stage stage : {Stage::kScatter, Stage::kSum, Stage::kGather}) {
      for (const RowKind kind : {RowKind::kAddends, RowKind::kCoded}) {
        for (const bool several : {false, true})
          load(NetworkEntry<Backend::kCuda>(stage, kind, static_cast<Type>(type), several));
      }
    }
  }
  facts->native_atomics = attributes.ptxVersion >= 90;
  return error;
}

cudaError_t Launch(const Job& job, LaunchOptions options, cudaStream_t stream) {
  options.cluster_blocks = job.layer.cluster_blocks;
  return LaunchKernel(FindEntry<Backend::kCuda>(job), &job, job.blocks, job.block_threads, options,
                      stream);
}

cudaError_t Launch(const GroupJob& job, LaunchOptions options, cudaStream_t stream) {
  return LaunchKernel(GroupEntry<Backend::kCuda>(job.whole.variant, job.whole.ranks), &job,
                      job.whole.blocks, job.whole.block_threads, options, stream);
}

cudaError_t Launch(const NetworkJob& job, LaunchOptions options, cudaStream_t stream) {
  options.overlap = false;
  return LaunchKernel(EntryFor(job, false), &job, job.node.blocks, kBlockThreads, options, stream);
}

std::vector<Several<NetworkJob>> Bundle(const std::vector<NetworkJob>& jobs) {
  std::vector<Several<NetworkJob>> bundles;
  const NetworkJob* before = nullptr;
  for (const NetworkJob& job : jobs) {
    const bool alike = before != nullptr && before->node.blocks == 1 && job.node.blocks == 1 &&
                       EntryFor(*before, true) == EntryFor(job, true);
    if (!alike || !bundles.back().Add(*before, job)) bundles.emplace_back(job);
    before = &job;
  }
  return bundles;
}

cudaError_t Launch(const Several<NetworkJob>& jobs, LaunchOptions options, cudaStream_t stream) {
  if (!jobs.has_several()) return Launch(jobs.first(), options, stream);
  options.overlap = false;
  return LaunchKernel(EntryFor(jobs.first(), true), &jobs, 1, kBlockThreads, options, stream);
}

cudaError_t Launch(const LocalJob& job, int max_blocks, cudaStream_t stream) {
  if (job.sum.bytes == 0) return cudaSuccess;
  const bool compares = job.kind == LocalJob::Kind::kCompare;
  const int64_t wanted = compares ? 1 : DivideUp(job.sum.bytes, kBlockThreads * sizeof(Vector));
  return LaunchKernel(LocalEntry<Backend::kCuda>(job.sum.type), &job,
                      static_cast<int>(std::min<int64_t>(wanted, max_blocks)),
                      compares ? kStatsThreads : kBlockThreads, {}, stream);
}

}  // namespace truesum
