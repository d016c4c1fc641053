#include "kernels/launch/run_host.h"

#include "kernels/launch/entries.h"
#include "kernels/machine/default_rounding.h"

namespace truesum {
namespace {

void Call(const void* entry, const void* job) {
  WithDefaultRounding(
      [&] { reinterpret_cast<void (*)(const void*)>(const_cast<void*>(entry))(job); });
}

}  // namespace

void RunOnHost(const Job& job) { Call(FindEntry<Backend::kHost>(job), &job); }

void RunOnHost(const GroupJob& job) {
  Call(GroupEntry<Backend::kHost>(job.whole.variant, job.whole.ranks), &job);
}

void RunOnHost(const NetworkJob& job) {
  Call(NetworkEntry<Backend::kHost>(job.stage, job.row.kind, job.node.operation.type), &job);
}

void RunOnHost(const LocalJob& job) { Call(LocalEntry<Backend::kHost>(job.sum.type), &job); }

}  // namespace truesum
