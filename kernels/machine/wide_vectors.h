// Compiles host code for the widest vector instructions that the processor may have. On x86-64 that
// is AVX2, which needs a test at run time. Every AArch64 processor has the compiler's default.

#ifndef TRUESUM_KERNELS_MACHINE_WIDE_VECTORS_H_
#define TRUESUM_KERNELS_MACHINE_WIDE_VECTORS_H_

namespace truesum {

#ifdef __x86_64__
#define TRUESUM_WIDE_VECTORS __attribute__((target("avx2,prfchw"), flatten))
inline bool HasWideVectors() { return __builtin_cpu_supports("avx2") != 0; }
#else
#define TRUESUM_WIDE_VECTORS __attribute__((flatten))
inline bool HasWideVectors() { return true; }
#endif

template <class Work>
TRUESUM_WIDE_VECTORS void RunWide(const Work& work) {
  work();
}

// Runs `work`, and all that it calls, with wide vectors if the processor has them.
template <class Work>
void WithWideVectors(const Work& work) {
  HasWideVectors() ? RunWide(work) : work();
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_MACHINE_WIDE_VECTORS_H_
