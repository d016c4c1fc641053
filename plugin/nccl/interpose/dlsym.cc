// Stands in front of dlsym, for programs that load NCCL at run time and so bypass a preload.
//
// RTLD_NEXT and RTLD_DEFAULT depend on who calls, which dlsym learns from its return address. The
// exported symbol therefore only chooses a function and jumps to it, with the stack as it came.
//
// Other preloaded libraries may stand in front of dlsym too. One that comes after truesum is the
// function that truesum jumps to. One that comes before finds the next dlsym by its glibc version,
// so truesum's has both of those versions.

#include <dlfcn.h>

#include "plugin/nccl/interpose/wrappers.h"
#include "plugin/nccl/library/first_glibc.h"
#include "plugin/nccl/library/library.h"

namespace truesum::nccl {
namespace {

// Each path ends with a real lookup of like outcome, which leaves dlerror as the program expects.
void* Resolve(void* handle, const char* name, const void* caller) {
  const Dlsym real = RealDlsym();
  const Dlsym next = NextDlsym();
  void* found = next(handle, name);
  if (found == nullptr) return nullptr;

  const auto in_handle = [&](const char* other) { return next(handle, other); };
  // A handle that shows truesum's own symbols holds an NCCL only if it also shows NCCL's others.
  const Library* nccl = handle == RTLD_DEFAULT && IsInTruesum(found) ? CallerAt(caller).library
                                                                     : LibraryFrom(in_handle);
  void* wrapper = nccl == nullptr ? nullptr : WrapperFor(*nccl, name);
  if (wrapper == nullptr && IsInTruesum(found)) {
    void* volatile missing = real(RTLD_NEXT, name);
    return missing;
  }
  // A tracer in front of truesum gets the call first, and will pass it on.
  const bool traced =
      wrapper != nullptr && IsInFrontOfTruesum(found, *nccl) && found == real(handle, name);
  real(handle, name);
  return wrapper != nullptr && !traced ? wrapper : found;
}

void* WrappingDlsym(void* handle, const char* name) {
  try {
    return Resolve(handle, name, __builtin_return_address(0));
  } catch (...) {
    return nullptr;
  }
}

}  // namespace

// Sanitizers call dlsym before they are ready to run instrumented code.
extern "C"
    __attribute__((used, visibility("hidden"), no_sanitize("address", "thread", "undefined"))) Dlsym
    TruesumChooseDlsym(void* handle, const char* name) {
  const bool nccl_name = name[0] == 'n' && name[1] == 'c' && name[2] == 'c' && name[3] == 'l';
  return nccl_name && handle != RTLD_NEXT && IsWrapped(name) ? WrappingDlsym : NextDlsym();
}

}  // namespace truesum::nccl

asm(R"(
  .pushsection .text
  .p2align 4
  .globl TruesumDlsym, TruesumNewerDlsym
  .type TruesumDlsym, %function
  .type TruesumNewerDlsym, %function
  .symver TruesumNewerDlsym, dlsym@GLIBC_2.34
  .symver TruesumDlsym, dlsym@@)" TRUESUM_FIRST_GLIBC R"(
TruesumDlsym:
TruesumNewerDlsym:
  .cfi_startproc
)"
#ifdef __x86_64__
    R"(
  endbr64
  push %rdi
  .cfi_adjust_cfa_offset 8
  push %rsi
  .cfi_adjust_cfa_offset 8
  push %rax  # Aligns the stack.
  .cfi_adjust_cfa_offset 8
  call TruesumChooseDlsym
  pop %rcx
  .cfi_adjust_cfa_offset -8
  pop %rsi
  .cfi_adjust_cfa_offset -8
  pop %rdi
  .cfi_adjust_cfa_offset -8
  jmp *%rax
)"
#else
    R"(
  hint 34  // This is "bti c", where branch targets are checked.
  stp x29, x30, [sp, -32]!
  .cfi_adjust_cfa_offset 32
  .cfi_rel_offset x29, 0
  .cfi_rel_offset x30, 8
  mov x29, sp
  stp x0, x1, [sp, 16]
  bl TruesumChooseDlsym
  mov x16, x0  // Only a jump through x16 or x17 may land on a function's "bti c".
  ldp x0, x1, [sp, 16]
  ldp x29, x30, [sp], 32
  .cfi_restore x29
  .cfi_restore x30
  .cfi_adjust_cfa_offset -32
  br x16
)"
#endif
    R"(
  .cfi_endproc
  .size TruesumDlsym, . - TruesumDlsym
  .size TruesumNewerDlsym, . - TruesumNewerDlsym
  .popsection
)");
