#include "plugin/base/status.h"

#include <cerrno>
#include <exception>
#include <system_error>

namespace truesum {

Status SystemError(const std::string& what) {
  const std::string cause = std::generic_category().message(errno);
  return {TRUESUM_SYSTEM_ERROR, fmt::format("{} failed: {}", what, cause)};
}

Status FromException() noexcept {
  try {
    try {
      throw;
    } catch (const std::exception& exception) {
      return {TRUESUM_SYSTEM_ERROR, exception.what()};
    }
  } catch (...) {
    return {TRUESUM_SYSTEM_ERROR, "exception"};  // Short enough to need no allocation.
  }
}

}  // namespace truesum
