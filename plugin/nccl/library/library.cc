#include "plugin/nccl/library/library.h"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cstring>
#include <mutex>

#include "plugin/base/log.h"
#include "plugin/nccl/library/first_glibc.h"

namespace truesum::nccl {
namespace {

// The executable segment of a loaded object.
struct Code {
  uintptr_t begin = 0;
  uintptr_t end = 0;
  const char* path = "";
  int position = 0;  // In the order of loading.

  bool Holds(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - begin < end - begin;
  }
};

// Unlike dladdr, this does not search the object's symbols.
Code CodeAt(const void* address) {
  struct Search {
    const void* address;
    Code found;
    int objects;
  } search = {address, {}, 0};
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* data) {
        auto* search = static_cast<Search*>(data);
        for (int i = 0; i < object->dlpi_phnum; ++i) {
          const auto& segment = object->dlpi_phdr[i];
          const uintptr_t begin = object->dlpi_addr + segment.p_vaddr;
          const Code code = {begin, begin + segment.p_memsz, object->dlpi_name, search->objects};
          if (segment.p_type != PT_LOAD || !code.Holds(search->address)) continue;
          search->found = code;
          return 1;
        }
        ++search->objects;
        return 0;
      },
      &search);
  return search.found;
}

// Both tables only grow, so readers need no lock. The loader is never called under the mutex, since
// a constructor that calls NCCL already holds the loader's lock.
std::mutex mutex;
Library libraries[kMaxLibraries];
int library_count = 0;

struct KnownCaller {
  Code code;
  Caller caller;
};
constexpr int kMaxCallers = 64;
KnownCaller callers[kMaxCallers];
std::atomic<int> caller_count{0};

const Library* LibraryAmongDependenciesOf(const char* path) {
  void* handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  const Library* library = LibraryFrom([&](const char* name) { return RealDlsym()(handle, name); });
  dlclose(handle);
  return library;
}

void* Next(const char* name) {
  // RTLD_NEXT is relative to the caller, so this must not become a tail call.
  void* volatile address = RealDlsym()(RTLD_NEXT, name);
  return address;
}

// An address that is in NCCL's own code. Tracers leave the names with a "p" alone.
const void* Anchor(const Functions& nccl) {
  return reinterpret_cast<void*>(nccl.pncclGetVersion != nullptr ? nccl.pncclGetVersion
                                                                 : nccl.ncclGetVersion);
}

// Replaces each function by `choose(name, function)`.
template <class Choose>
void Replace(Functions* nccl, const Choose& choose) {
#define TRUESUM_REPLACE(name) \
  nccl->name =                \
      reinterpret_cast<decltype(nccl->name)>(choose(#name, reinterpret_cast<void*>(nccl->name)));
#define TRUESUM_REPLACE_WRAPPED(name, ...) TRUESUM_REPLACE(name)
  TRUESUM_CALLED_FUNCTIONS(TRUESUM_REPLACE)
  TRUESUM_WRAPPED_FUNCTIONS(TRUESUM_REPLACE_WRAPPED)
#undef TRUESUM_REPLACE_WRAPPED
#undef TRUESUM_REPLACE
}

const Library* Remember(const Functions& found, const Library* bare) {
  const std::lock_guard lock(mutex);
  for (int index = 0; index < library_count; ++index) {
    if (memcmp(static_cast<Functions*>(&libraries[index]), &found, sizeof found) == 0)
      return &libraries[index];
  }
  if (library_count == kMaxLibraries) return nullptr;
  Library* library = &libraries[library_count];
  *library = {found, library_count++, bare != nullptr ? bare : library};
  return library;
}

Code TruesumCode() { return CodeAt(reinterpret_cast<const void*>(&TruesumCode)); }

}  // namespace

// Sanitizers call dlsym before they are ready to run instrumented code.
__attribute__((no_sanitize("address", "thread", "undefined"))) Dlsym RealDlsym() {
  static void* real = nullptr;
  void* address = __atomic_load_n(&real, __ATOMIC_RELAXED);
  if (address == nullptr) {
    address = dlvsym(RTLD_NEXT, "dlsym", TRUESUM_FIRST_GLIBC);
    __atomic_store_n(&real, address, __ATOMIC_RELAXED);
  }
  return reinterpret_cast<Dlsym>(address);
}

__attribute__((no_sanitize("address", "thread", "undefined"))) Dlsym NextDlsym() {
  static void* next = nullptr;
  void* address = __atomic_load_n(&next, __ATOMIC_RELAXED);
  if (address == nullptr) {
    address = RealDlsym()(RTLD_NEXT, "dlsym");
    __atomic_store_n(&next, address, __ATOMIC_RELAXED);
  }
  return reinterpret_cast<Dlsym>(address);
}

bool IsInTruesum(const void* address) { return TruesumCode().Holds(address); }

bool IsInFrontOfTruesum(const void* address, const Library& nccl) {
  const Code code = CodeAt(address);
  return code.end != 0 && code.position < TruesumCode().position && !code.Holds(Anchor(nccl));
}

const Library& LibraryAt(int index) { return libraries[index]; }

// Before NCCL 2.27, the work of a non-blocking call lives in the thread that made the call. truesum
// makes some calls from threads of its own, which end sooner than that work.
Status CheckVersion(const Library& nccl) {
  int version = 0;
  nccl.bare->ncclGetVersion(&version);
  if (version >= NCCL_VERSION(2, 27, 3)) return {};
  return Unsupported("this is NCCL {}.{}.{}, and truesum needs 2.27.3 or later", version / 10000,
                     version / 100 % 100, version % 100);
}

const Library* LibraryFrom(const std::function<void*(const char*)>& lookup) {
  Functions found = {};
  const auto find = [&](const char* name, void* /*unset*/) {
    void* address = lookup(name);
    return IsInTruesum(address) ? Next(name) : address;
  };
  if (find("ncclGetVersion", nullptr) != nullptr) Replace(&found, find);
  dlerror();  // The functions that this copy lacks are no error of the program's.
  if (found.ncclAllReduce == nullptr) return nullptr;

  // An NCCL that is linked into the program has no handle of its own to ask.
  const Code code = CodeAt(Anchor(found));
  Functions own = found;
  if (void* handle = *code.path == '\0'
                         ? nullptr
                         : dlopen(code.path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE)) {
    const auto in_copy = [&](const char* name, void* known) {
      void* address = code.Holds(known) ? known : RealDlsym()(handle, name);
      return code.Holds(address) ? address : nullptr;
    };
    Replace(&own, in_copy);
    // What this copy lacks must not come from another one that happens to be in scope.
    Replace(&found, [&](const char* name, void* known) {
      return in_copy(name, known) == nullptr ? nullptr : known;
    });
    dlclose(handle);
    dlerror();
  }
  const Library* bare = Remember(own, nullptr);
  const Library* library = bare == nullptr ? nullptr : Remember(found, bare);
  if (library == nullptr) {
    LogOnce(LogLevel::kWarn, -1,
            fmt::format("not in front of {}: the limit is {} copies of NCCL", code.path,
                        kMaxLibraries));
  }
  return library;
}

[[gnu::cold, gnu::noinline]] static Caller IdentifyCaller(const void* address) {
  // The loader's order: the global scope, then the caller's own dependencies. A copy of NCCL always
  // gets itself.
  const Code code = CodeAt(address);
  const Library* own = LibraryAmongDependenciesOf(code.path);
  const bool is_nccl = own != nullptr && code.Holds(Anchor(*own));
  const Library* library = is_nccl ? own : LibraryFrom(Next);
  if (library == nullptr) library = own;
  if (library == nullptr) return {nullptr, false};

  const std::lock_guard lock(mutex);
  const int count = caller_count.load(std::memory_order_relaxed);
  if (count < kMaxCallers && code.end != 0) {
    callers[count] = {code, {library, is_nccl}};
    caller_count.store(count + 1, std::memory_order_release);
  }
  return {library, is_nccl};
}

Caller CallerAt(const void* address) {
  const int known = caller_count.load(std::memory_order_acquire);
  for (int i = 0; i < known; ++i) {
    if (callers[i].code.Holds(address)) return callers[i].caller;
  }
  return IdentifyCaller(address);
}

const Library* AnyLoadedLibrary() { return LibraryAmongDependenciesOf("libnccl.so.2"); }

}  // namespace truesum::nccl
