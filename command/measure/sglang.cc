#include "command/measure/sglang.h"

#include <dlfcn.h>

#include <cstdlib>
#include <map>

#include "command/measure/sglang_library.h"

namespace truesum::bench {
namespace {

struct Kernel {
  bool pull;
  bool two_shots;
  bool norm = false;  // SGLang then chooses between one shot and two.
  bool fused = false;
};

const std::map<std::string, Kernel> kKernels = {
    {"sglang_push", {false, false}},       {"sglang_push2", {false, true}},
    {"sglang_pull", {true, false}},        {"sglang_pull2", {true, true}},
    {"sglang_norm", {false, false, true}}, {"sglang_fused", {false, false, true, true}}};

void Check(const char* failure) {
  if (failure != nullptr) throw std::runtime_error(std::string("SGLang: ") + failure);
}

void CheckCases(const std::string& name, const Kernel& kernel, const Options& options) {
  if (options.addends > 1) throw UsageError("the side " + name + " has no --addends");
  if (kernel.norm != (options.norm_columns > 0))
    throw UsageError(
        "with --norm, and only with it, SGLang's sides are sglang_fused and sglang_norm");
  const bool in_place = kernel.pull && kernel.two_shots;
  const auto fits = [&](const Series& series) {
    return series.plain() && series.collective == Collective::kAllReduce && series.op == Op::kSum &&
           (series.layout == Layout::kInPlace ? in_place || !kernel.pull
                                              : series.layout == Layout::kAligned && !in_place);
  };
  if (!std::all_of(options.series.begin(), options.series.end(), fits) ||
      std::any_of(options.sizes.begin(), options.sizes.end(), [](size_t n) { return n % 16; })) {
    throw UsageError("the side " + name + " needs --collective all_reduce --layout " +
                     (in_place ? "in_place" : "aligned") +
                     ", bfloat16 sums, and sizes that are multiples of 16");
  }
}

}  // namespace

bool IsSglangSide(const std::string& name) { return kKernels.count(name) != 0; }

Side MakeSglangSide(const std::string& name, const Options& options, World& world,
                    const Machine& machine, void* stream, const Buffers& ordinary, size_t bytes) {
  const Kernel kernel = kKernels.at(name);
  CheckCases(name, kernel, options);
  void* library = dlopen(options.sglang.c_str(), RTLD_LAZY);
  if (library == nullptr) throw UsageError(std::string("--sglang: ") + dlerror());
  const auto open = reinterpret_cast<decltype(&SglangOpen)>(dlsym(library, "SglangOpen"));
  const auto run = reinterpret_cast<decltype(&SglangAllReduce)>(dlsym(library, "SglangAllReduce"));
  const auto run_norm =
      reinterpret_cast<decltype(&SglangAllReduceNorm)>(dlsym(library, "SglangAllReduceNorm"));
  if (open == nullptr || run == nullptr || run_norm == nullptr)
    throw UsageError("--sglang: " + options.sglang + " is not from third_party/peers/build");

  const char* cap = std::getenv("NCCL_MAX_CTAS");
  const int resident = machine.gpu()->multiprocessors / machine.ranks_per_gpu;
  const long wanted = cap != nullptr ? std::strtol(cap, nullptr, 10) : resident;
  const auto gather = [&](const void* mine, void* all, size_t n) {
    world.AllGatherBytes(mine, all, n);
  };
  SglangRanks* ranks = nullptr;
  void* input = nullptr;
  Check(open(world.rank(), world.size(), static_cast<int>(std::clamp<long>(wanted, 1, resident)),
             bytes, gather, &ranks, &input));
  // These kernels let their successors start early. Those can take the multiprocessors that another
  // rank on the same GPU needs, and then all hang.
  const bool overlap = machine.ranks_per_gpu == 1;
  if (kernel.norm) {
    return {name,
            kernel.fused ? "SGLang's fused all-reduce and norm"
                         : "SGLang's push all-reduce, then its norm",
            Side::Kind::kPeer, ordinary,
            [=, sharing = machine.ranks_per_gpu,
             products = options.between_products](const Call& call) {
              int launches = 0;
              Check(run_norm(
                  ranks,
                  {kernel.fused, overlap, sharing, products, call.send, call.recv, call.residual,
                   call.weight, kNormEpsilon, static_cast<int>(call.count / call.norm_columns),
                   call.norm_columns, stream},
                  &launches));
            }};
  }
  Buffers buffers = ordinary;
  if (kernel.pull) buffers.send = Buffer(input, [](void*) {});
  return {name,
          std::string("SGLang's ") + (kernel.two_shots ? "two" : "one") + "-shot " +
              (kernel.pull ? "pull, on its registered input" : "push"),
          Side::Kind::kPeer, buffers, [=](const Call& call) {
            Check(run(ranks, {kernel.pull, kernel.two_shots, overlap, call.send, call.recv,
                              call.count * sizeof(uint16_t), stream}));
          }};
}

}  // namespace truesum::bench
