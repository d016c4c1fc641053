// The floating-point environment that the host's arithmetic needs.

#ifndef TRUESUM_KERNELS_MACHINE_DEFAULT_ROUNDING_H_
#define TRUESUM_KERNELS_MACHINE_DEFAULT_ROUNDING_H_

#include <cfenv>

namespace truesum {

// The program may have set another rounding mode, flush-to-zero or traps. `work` must not throw.
template <class Work>
void WithDefaultRounding(const Work& work) {
  fenv_t saved;
  fegetenv(&saved);
  fesetenv(FE_DFL_ENV);
  work();
  fesetenv(&saved);
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_MACHINE_DEFAULT_ROUNDING_H_
