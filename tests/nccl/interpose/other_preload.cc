// A library that prints the all-reduces that it sees. As a tracer, it links NCCL and forwards by
// RTLD_NEXT. With HOOKS_DLSYM set to a version of glibc, it stands in front of dlsym instead.

#include <dlfcn.h>

#include <cstdio>
#include <cstring>

#include "nccl.h"
#include "plugin/nccl/library/first_glibc.h"

namespace {

decltype(&ncclAllReduce) next = nullptr;

ncclResult_t Traced(const void* send, void* recv, size_t count, ncclDataType_t type, ncclRedOp_t op,
                    ncclComm_t comm, cudaStream_t stream) {
  std::printf("saw %s\n", type == ncclBfloat16 ? "bf16" : "fp32");
  return next(send, recv, count, type, op, comm, stream);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#ifdef HOOKS_DLSYM

extern "C" void* dlsym(void* handle, const char* name) {
  const auto real = reinterpret_cast<decltype(&dlsym)>(dlvsym(RTLD_NEXT, "dlsym", HOOKS_DLSYM));
  if (handle == RTLD_DEFAULT || handle == RTLD_NEXT || std::strcmp(name, "ncclAllReduce") != 0)
    return real(handle, name);
  next = reinterpret_cast<decltype(next)>(real(handle, name));
  return next == nullptr ? nullptr : reinterpret_cast<void*>(Traced);
}

#else

ncclResult_t ncclGetVersion(int* version) {
  return reinterpret_cast<decltype(&ncclGetVersion)>(dlsym(RTLD_NEXT, "ncclGetVersion"))(version);
}

ncclResult_t ncclAllReduce(const void* send, void* recv, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  next = reinterpret_cast<decltype(next)>(dlsym(RTLD_NEXT, "ncclAllReduce"));
  return Traced(send, recv, count, type, op, comm, stream);
}

#endif
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
