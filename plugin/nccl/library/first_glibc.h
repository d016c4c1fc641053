// The symbol version of the processor's first glibc, under which every later one still has dlsym.

#ifndef TRUESUM_PLUGIN_NCCL_LIBRARY_FIRST_GLIBC_H_
#define TRUESUM_PLUGIN_NCCL_LIBRARY_FIRST_GLIBC_H_

#if defined(__x86_64__)
#define TRUESUM_FIRST_GLIBC "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define TRUESUM_FIRST_GLIBC "GLIBC_2.17"
#else
#error "truesum runs on x86-64 and AArch64"
#endif

#endif  // TRUESUM_PLUGIN_NCCL_LIBRARY_FIRST_GLIBC_H_
