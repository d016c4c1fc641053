// Declares fmt::format. Header-only, fmt would add seconds to every translation unit, so format.cc
// alone compiles its implementation.

#ifndef TRUESUM_PLUGIN_BASE_FORMAT_H_
#define TRUESUM_PLUGIN_BASE_FORMAT_H_

#undef FMT_HEADER_ONLY
#define FMT_USE_LOCALE 0  // Logs and summaries must not depend on the program's locale.
#include <fmt/format.h>

#include <string_view>

namespace truesum {

// Copies as much of `text` as fits with a terminating zero. It never allocates.
template <size_t kBytes>
void CopyText(std::string_view text, char (&to)[kBytes]) {
  to[text.copy(to, kBytes - 1)] = '\0';
}

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BASE_FORMAT_H_
