// Every wrapped function has an exported symbol, which asks who its caller is, and one entry point
// for each copy of NCCL, which dlsym hands out. Both lead to handler(library, real, arguments...).

#include "plugin/nccl/interpose/wrappers.h"

#include <cstring>
#include <type_traits>
#include <utility>

#include "plugin/nccl/calls/creation.h"
#include "plugin/nccl/calls/group.h"
#include "plugin/nccl/calls/lifecycle.h"
#include "plugin/nccl/calls/reductions.h"
#include "plugin/nccl/calls/scaled_ops.h"

namespace truesum::nccl {
namespace {

template <class Result>
[[gnu::noinline]] Result Failure(const Library* nccl, const Status& cause) noexcept {
  if constexpr (std::is_same_v<Result, ncclResult_t>) {
    try {
      return nccl == nullptr ? Report(cause) : Refuse(*nccl, cause);
    } catch (...) {
      return ncclSystemError;
    }
  } else {
    const char* own = OwnLastError();
    return own == nullptr ? "" : own;
  }
}

// `Function` has a member pointer kReal, a name kName, and a static Handle.
template <class Function, class Pointer>
struct Wrapper;

template <class Function, class Result, class... Parameters>
struct Wrapper<Function, Result (*)(Parameters...)> {
  // The caller is known by its `library`, or else by its `address`. Those two come last, which
  // leaves the program's arguments where they came in, and flattening saves passing them on.
  [[gnu::flatten, gnu::noinline]] static Result Enter(Parameters... values, const Library* library,
                                                      const void* address) noexcept {
    const Library* outer = inside;
    Caller caller = {library != nullptr ? library : outer, false};
    if (caller.library == nullptr) caller = CallerAt(address);
    const Library* nccl = caller.library != nullptr ? caller.library : AnyLoadedLibrary();
    try {
      if (nccl == nullptr || nccl->*Function::kReal == nullptr) {
        return Failure<Result>(nccl,
                               Unsupported("no NCCL in this process has {}", Function::kName));
      }
      if (caller.is_nccl || outer != nullptr) return (nccl->bare->*Function::kReal)(values...);
      const Inside guard(*nccl);
      return Function::Handle(*nccl, nccl->*Function::kReal, values...);
    } catch (...) {
      return Failure<Result>(nccl, FromException());
    }
  }

  // Returns a callable, so that a macro can append the arguments.
  static auto From(const void* address) noexcept {
    return [address](Parameters... values) { return Enter(values..., nullptr, address); };
  }

  template <int kIndex>
  static Result ForLibrary(Parameters... values) {
    return Enter(values..., &LibraryAt(kIndex), nullptr);
  }

  template <int... kIndices>
  static void* Address(const Library& nccl, std::integer_sequence<int, kIndices...> /*all*/) {
    constexpr Result (*kEntries[])(Parameters...) = {&ForLibrary<kIndices>...};
    return nccl.*Function::kReal == nullptr ? nullptr
                                            : reinterpret_cast<void*>(kEntries[nccl.index]);
  }
};

// NOLINTBEGIN(bugprone-macro-parentheses, readability-identifier-naming)
#define TRUESUM_DESCRIBE(name, handler, parameters, arguments)  \
  struct name##Function {                                       \
    static constexpr auto kReal = &Library::name;               \
    static constexpr const char* kName = #name;                 \
    template <class... Values>                                  \
    static auto Handle(const Library& nccl, Values... values) { \
      return handler(nccl, values...);                          \
    }                                                           \
  };                                                            \
  using name##Wrapper = Wrapper<name##Function, decltype(&::name)>;
TRUESUM_WRAPPED_FUNCTIONS(TRUESUM_DESCRIBE)
#undef TRUESUM_DESCRIBE
// NOLINTEND(bugprone-macro-parentheses, readability-identifier-naming)

}  // namespace

bool IsWrapped(const char* name) {
#define TRUESUM_MATCH(function, ...) \
  if (strcmp(name, #function) == 0) return true;
  TRUESUM_WRAPPED_FUNCTIONS(TRUESUM_MATCH)
#undef TRUESUM_MATCH
  return false;
}

void* WrapperFor(const Library& nccl, const char* name) {
  constexpr auto kAll = std::make_integer_sequence<int, kMaxLibraries>();
#define TRUESUM_MATCH(function, ...) \
  if (strcmp(name, #function) == 0) return function##Wrapper::Address(nccl, kAll);
  TRUESUM_WRAPPED_FUNCTIONS(TRUESUM_MATCH)
#undef TRUESUM_MATCH
  return nullptr;
}

}  // namespace truesum::nccl

// NOLINTBEGIN(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)
#define TRUESUM_EXPORT(name, handler, parameters, arguments)                          \
  extern "C" TRUESUM_RESULT(name) name parameters {                                   \
    return truesum::nccl::name##Wrapper::From(__builtin_return_address(0)) arguments; \
  }
TRUESUM_WRAPPED_FUNCTIONS(TRUESUM_EXPORT)
#undef TRUESUM_EXPORT
// NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)

void* truesum_interpose(const char* name, void* (*lookup)(const char*)) {
  try {
    const truesum::nccl::Library* nccl = truesum::nccl::LibraryFrom(lookup);
    return nccl == nullptr ? nullptr : truesum::nccl::WrapperFor(*nccl, name);
  } catch (...) {
    return nullptr;
  }
}
