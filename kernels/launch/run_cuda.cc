#include "kernels/launch/run_cuda.h"

#include "kernels/launch/entries.h"

namespace truesum {

cudaError_t LoadKernels(KernelFacts* facts) {
  cudaFuncAttributes attributes = {};
  cudaError_t error = cudaSuccess;
  const auto load = [&](const void* entry) {
    if (error == cudaSuccess && entry != nullptr) error = cudaFuncGetAttributes(&attributes, entry);
    facts->stack_bytes = std::max(facts->stack_bytes, attributes.localSizeBytes);
  };
  for (int ranks = 2; ranks <= kMaxPeerRanks; ranks *= 2) {
    for (int kernel = 0; kernel < kKernelCount; ++kernel) {
      for (int variant = 0; variant < kVariantCount; ++variant)
        load(FindEntry<Backend::kCuda>(static_cast<Kernel>(kernel), variant, ranks));
    }
  }
  for (const void* entry : NormEntries()) load(entry);
  using Stage = NetworkJob::Stage;
  for (int type = 0; type < kTypeCount; ++type) {
    load(LocalEntry<Backend::kCuda>(static_cast<Type>(type)));
    for (const Stage stage : {Stage::kScatter, Stage::kSum, Stage::kGather})
      load(NetworkEntry<Backend::kCuda>(stage, static_cast<Type>(type)));
  }
  facts->native_atomics = attributes.ptxVersion >= 90;
  return error;
}

cudaError_t Launch(const Job& job, LaunchOptions options, cudaStream_t stream) {
  options.cluster_blocks = job.layer.cluster_blocks;
  return LaunchKernel(FindEntry<Backend::kCuda>(job), &job, job.blocks, job.block_threads, options,
                      stream);
}

cudaError_t Launch(const NetworkJob& job, LaunchOptions options, cudaStream_t stream) {
  options.overlap = false;
  return LaunchKernel(NetworkEntry<Backend::kCuda>(job.stage, job.node.operation.type), &job,
                      job.node.blocks, kBlockThreads, options, stream);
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
