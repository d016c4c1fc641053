// Errors as values: a code of the C API, and a message that names the cause.

#ifndef TRUESUM_PLUGIN_BASE_STATUS_H_
#define TRUESUM_PLUGIN_BASE_STATUS_H_

#include <string>
#include <utility>

#include "plugin/base/format.h"
#include "plugin/truesum.h"

namespace truesum {

struct [[nodiscard]] Status {
  truesum_status code = TRUESUM_SUCCESS;
  std::string message;

  bool ok() const { return code == TRUESUM_SUCCESS; }
};

// A code for use inside the library. Callers see it as a CUDA error.
constexpr truesum_status kOutOfGpuMemory = 100;

// NCCL's results travel as codes above the C API's.
constexpr truesum_status kFirstNcclCode = 1000;

// The commonest failures. Their arguments are those of fmt::format.
template <class... Values>
Status InvalidArgument(fmt::format_string<Values...> format, Values&&... values) {
  return {TRUESUM_INVALID_ARGUMENT, fmt::format(format, std::forward<Values>(values)...)};
}

template <class... Values>
Status Unsupported(fmt::format_string<Values...> format, Values&&... values) {
  return {TRUESUM_UNSUPPORTED, fmt::format(format, std::forward<Values>(values)...)};
}

template <class... Values>
Status Mismatch(fmt::format_string<Values...> format, Values&&... values) {
  return {TRUESUM_MISMATCH, fmt::format(format, std::forward<Values>(values)...)};
}

template <class... Values>
Status PeerLost(fmt::format_string<Values...> format, Values&&... values) {
  return {TRUESUM_PEER_LOST, fmt::format(format, std::forward<Values>(values)...)};
}

// A failure of the system call `what`, from errno.
Status SystemError(const std::string& what);

// Describes the exception being handled. No exception may leave the library.
Status FromException() noexcept;

// Returns the status of `body`, or a description of the exception that it throws.
template <class Body>
Status Catching(const Body& body) noexcept {
  try {
    return body();
  } catch (...) {
    return FromException();
  }
}

// For work whose failure nobody could be told of.
template <class Body>
void IgnoringExceptions(const Body& body) noexcept {
  static_cast<void>(Catching([&] { return body(), Status{}; }));
}

inline void KeepFirst(Status* first, Status next) {
  if (first->ok()) *first = std::move(next);
}

#define TRUESUM_TRY(expression)                  \
  do {                                           \
    ::truesum::Status try_status = (expression); \
    if (!try_status.ok()) return try_status;     \
  } while (false)

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BASE_STATUS_H_
