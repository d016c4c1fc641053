#include "kernels/launch/run_cuda.h"

#include "kernels/launch/entries.h"

namespace truesum {
namespace {

cudaError_t Start(const void* kernel, const void* job, int blocks, int threads,
                  const LaunchOptions& options, cudaStream_t stream) {
  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (options.overlap) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (options.sync_domain >= 0) {
    attributes[count].id = cudaLaunchAttributeMemSyncDomain;
    attributes[count++].val.memSyncDomain =
        static_cast<cudaLaunchMemSyncDomain>(options.sync_domain);
  }
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(threads);
  config.stream = stream;
  config.attrs = attributes;
  config.numAttrs = count;
  void* arguments[] = {const_cast<void*>(job)};
  return cudaLaunchKernelExC(&config, kernel, arguments);
}

}  // namespace

cudaError_t LoadKernels(KernelFacts* facts) {
  cudaFuncAttributes attributes = {};
  cudaError_t error = cudaSuccess;
  const auto load = [&](const void* entry) {
    if (error == cudaSuccess && entry != nullptr) error = cudaFuncGetAttributes(&attributes, entry);
    facts->stack_bytes = std::max(facts->stack_bytes, attributes.localSizeBytes);
  };
  for (int ranks = 2; ranks <= kMaxPeerRanks; ranks *= 2) {
    load(HostLamportEntry<Backend::kCuda>(ranks));
    for (int kernel = 0; kernel < kKernelCount; ++kernel) {
      for (int variant = 0; variant < kVariantCount; ++variant)
        load(FindEntry<Backend::kCuda>(static_cast<Kernel>(kernel), variant, ranks));
    }
  }
  using Stage = NetworkJob::Stage;
  for (int type = 0; type < kTypeCount; ++type) {
    load(LocalEntry<Backend::kCuda>(static_cast<Type>(type)));
    for (const Stage stage : {Stage::kScatter, Stage::kSum, Stage::kGather})
      load(NetworkEntry<Backend::kCuda>(stage, static_cast<Type>(type)));
  }
  facts->native_atomics = attributes.ptxVersion >= 90;
  return error;
}

cudaError_t Launch(const Job& job, const LaunchOptions& options, cudaStream_t stream) {
  return Start(FindEntry<Backend::kCuda>(job), &job, job.blocks, job.block_threads, options,
               stream);
}

cudaError_t Launch(const NetworkJob& job, LaunchOptions options, cudaStream_t stream) {
  options.overlap = false;
  return Start(NetworkEntry<Backend::kCuda>(job.stage, job.node.operation.type), &job,
               job.node.blocks, kBlockThreads, options, stream);
}

cudaError_t Launch(const LocalJob& job, int max_blocks, cudaStream_t stream) {
  if (job.sum.bytes == 0) return cudaSuccess;
  const bool compares = job.kind == LocalJob::Kind::kCompare;
  const int64_t wanted = compares ? 1 : DivideUp(job.sum.bytes, kBlockThreads * sizeof(Vector));
  return Start(LocalEntry<Backend::kCuda>(job.sum.type), &job,
               static_cast<int>(std::min<int64_t>(wanted, max_blocks)),
               compares ? kStatsThreads : kBlockThreads, {}, stream);
}

}  // namespace truesum
