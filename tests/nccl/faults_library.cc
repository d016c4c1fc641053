// libfaults.so, which stands between truesum and both the CUDA driver and the real NCCL; see
// faults.h.

#include <cuda.h>
#include <dlfcn.h>

#include <string_view>

#include "plugin/nccl/library/first_glibc.h"
#include "tests/nccl/faults.h"

using truesum::test::Fault;

namespace {

Fault fault = Fault::kNone;
thread_local std::string_view failing_function;
decltype(&cuGetProcAddress_v2) real_look_up = nullptr;

template <class Function>
Function* Driver(const char* name) {
  void* function = nullptr;
  real_look_up(name, &function, 12000, CU_GET_PROC_ADDRESS_DEFAULT, nullptr);
  return reinterpret_cast<Function*>(function);
}
#define DRIVER(name) Driver<decltype(name)>(#name)

CUresult Version(int* version) {
  const CUresult result = DRIVER(cuDriverGetVersion)(version);
  if (fault == Fault::kOldDriver) *version = 12020;
  return result;
}

CUresult Import(CUmemGenericAllocationHandle* handle, void* file, CUmemAllocationHandleType type) {
  if (fault == Fault::kMappingFails) return CUDA_ERROR_NOT_SUPPORTED;
  CUresult result = DRIVER(cuMemImportFromShareableHandle)(handle, file, type);
  if (fault != Fault::kMappingIsDead || result != CUDA_SUCCESS) return result;
  // Fresh memory of the scratch's size takes the place of the peer's.
  CUmemAllocationProp properties = {};
  DRIVER(cuMemGetAllocationPropertiesFromHandle)(&properties, *handle);
  DRIVER(cuMemRelease)(*handle);
  return DRIVER(cuMemCreate)(handle, 14 << 20, &properties, 0);
}

CUresult Pin(void* start, size_t bytes, unsigned flags) {
  if (fault == Fault::kPinningFails && bytes >= 1 << 20) return CUDA_ERROR_OUT_OF_MEMORY;
  return DRIVER(cuMemHostRegister)(start, bytes, flags);
}

// The CUDA runtime inside truesum comes here too, but asks for older versions of these functions.
CUresult LookUp(const char* name, void** function, int version, cuuint64_t flags,
                CUdriverProcAddressQueryResult* found) {
  const CUresult result = real_look_up(name, function, version, flags, found);
  if (version != 12000) return result;
  if (std::string_view(name) == "cuMemHostRegister") *function = reinterpret_cast<void*>(Pin);
  if (std::string_view(name) == "cuDriverGetVersion") *function = reinterpret_cast<void*>(Version);
  if (std::string_view(name) == "cuMemImportFromShareableHandle")
    *function = reinterpret_cast<void*>(Import);
  return result;
}

using Dlsym = void* (*)(void*, const char*);
Dlsym RealDlsym() {
  return reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", TRUESUM_FIRST_GLIBC));
}
#define NCCL(name) reinterpret_cast<decltype(&(name))>(RealDlsym()(RTLD_NEXT, #name))

bool Fails(std::string_view function) {
  const bool fails = function == failing_function;
  if (fails) failing_function = {};
  return fails;
}

}  // namespace

// NCCL fails these calls itself, because they reach it with a bad argument.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

void TestInject(Fault wanted) { fault = wanted; }
void TestFailNextCall(const char* function) { failing_function = function; }

void* dlsym(void* handle, const char* name) {
  if (std::string_view(name) != "cuGetProcAddress_v2") return RealDlsym()(handle, name);
  real_look_up = reinterpret_cast<decltype(real_look_up)>(RealDlsym()(handle, name));
  Dl_info caller = {};
  dladdr(__builtin_return_address(0), &caller);
  const bool from_truesum =
      std::string_view(caller.dli_fname).find("libtruesum") != std::string_view::npos;
  return from_truesum ? reinterpret_cast<void*>(LookUp) : reinterpret_cast<void*>(real_look_up);
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return NCCL(ncclSend)(data, count, Fails(__func__) ? ncclNumTypes : type, peer, comm, stream);
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return NCCL(ncclRecv)(data, count, Fails(__func__) ? ncclNumTypes : type, peer, comm, stream);
}

ncclResult_t ncclAllGather(const void* send, void* recv, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return NCCL(ncclAllGather)(send, recv, count, Fails(__func__) ? ncclNumTypes : type, comm,
                             stream);
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  return NCCL(ncclCommInitRank)(comm, ranks, id, Fails(__func__) ? ranks : rank);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
