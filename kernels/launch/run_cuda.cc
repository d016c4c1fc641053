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
  for (const bool general : {false, true}) {
    for (int type = 0; type < kTypeCount; ++type)
      load(FindLocalEntry<Backend::kCuda>(general, static_cast<Type>(type)));
    for (int kernel = 0; kernel < kKernelCount; ++kernel) {
      for (int ranks = 2; ranks <= kMaxPeerRanks; ranks *= 2)
        load(FindEntry<Backend::kCuda>(general, static_cast<Kernel>(kernel), ranks));
    }
  }
  for (int ranks = 2; ranks <= kMaxPeerRanks; ranks *= 2) load(BoardEntry<Backend::kCuda>(ranks));
  for (int kernel = 0; kernel < kKernelCount; ++kernel) {
    for (int type = 0; type < kTypeCount; ++type) {
      for (int ranks = 2; ranks <= kMostTidyRanks; ranks *= 2) {
        load(TidyEntry(static_cast<Type>(type), static_cast<Kernel>(kernel), ranks));
        load(BriefEntry(static_cast<Type>(type), static_cast<Kernel>(kernel), ranks));
      }
    }
  }
  using Stage = NetworkJob::Stage;
  for (const Stage stage : {Stage::kScatter, Stage::kSum, Stage::kGather}) {
    for (int type = 0; type < kTypeCount; ++type)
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
  return Start(NetworkEntry<Backend::kCuda>(job.stage, job.node.type), &job, job.node.blocks,
               kBlockThreads, options, stream);
}

cudaError_t Launch(const LocalJob& job, int max_blocks, cudaStream_t stream) {
  if (job.elements == 0) return cudaSuccess;
  const bool tally = job.kind == LocalJob::Kind::kTally;
  const int64_t bytes = job.elements * InfoOf(job.type).element_bytes;
  const int64_t wanted = tally ? 1 : DivideUp(bytes, kBlockThreads * sizeof(Vector));
  return Start(FindLocalEntry<Backend::kCuda>(job.general(), job.type), &job,
               static_cast<int>(std::min<int64_t>(wanted, max_blocks)),
               tally ? kTallyThreads : kBlockThreads, {}, stream);
}

}  // namespace truesum
