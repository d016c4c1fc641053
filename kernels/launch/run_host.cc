#include "kernels/launch/run_host.h"

#include "kernels/launch/entries.h"
#include "kernels/machine/default_rounding.h"

namespace truesum {
namespace {

template <class Work>
void Call(const void* entry, const Work& job) {
  WithDefaultRounding([&] { reinterpret_cast<void (*)(Work)>(const_cast<void*>(entry))(job); });
}

}  // namespace

void RunOnHost(const Job& job) { Call(FindEntry<Backend::kHost>(job), job); }

void RunOnHost(const NetworkJob& job) {
  Call(NetworkEntry<Backend::kHost>(job.stage, job.node.type), job);
}

void RunOnHost(const LocalJob& job) {
  Call(FindLocalEntry<Backend::kHost>(job.general(), job.type), job);
}

}  // namespace truesum
