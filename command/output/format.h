// Sizes as text.

#ifndef TRUESUM_COMMAND_OUTPUT_FORMAT_H_
#define TRUESUM_COMMAND_OUTPUT_FORMAT_H_

#include <cstddef>
#include <string>

namespace truesum::bench {

// "64K" for 65536, as the flags and the settings take it.
inline std::string FormatBytes(size_t bytes) {
  std::string unit;
  for (const char* larger : {"K", "M", "G"}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return std::to_string(bytes) + unit;
}

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_OUTPUT_FORMAT_H_
