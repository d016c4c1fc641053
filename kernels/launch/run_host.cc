#include "kernels/launch/run_host.h"

#include <cfenv>

#include "kernels/launch/entries.h"

namespace truesum {
namespace {

// The program may have set another rounding mode, flush-to-zero or traps. Entries never throw.
template <class Work>
void Call(const void* entry, const Work& job) {
  fenv_t saved;
  fegetenv(&saved);
  fesetenv(FE_DFL_ENV);
  reinterpret_cast<void (*)(Work)>(const_cast<void*>(entry))(job);
  fesetenv(&saved);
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
