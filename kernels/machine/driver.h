// Finds functions of the CUDA driver. It is not linked, so that the libraries also load on a
// machine without one.

#ifndef TRUESUM_KERNELS_MACHINE_DRIVER_H_
#define TRUESUM_KERNELS_MACHINE_DRIVER_H_

#include <cuda.h>
#include <dlfcn.h>

namespace truesum {

// Gives the function as CUDA 12.0 has it, or null. The runtime's own way to look one up needs a
// newer driver than truesum does.
inline void* FindInDriver(const char* name) {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY);
  void* address = library == nullptr ? nullptr : dlsym(library, "cuGetProcAddress_v2");
  const auto look_up = reinterpret_cast<decltype(&cuGetProcAddress_v2)>(address);
  void* found = nullptr;
  if (look_up != nullptr) look_up(name, &found, 12000, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  return found;
}

}  // namespace truesum

#endif  // TRUESUM_KERNELS_MACHINE_DRIVER_H_
