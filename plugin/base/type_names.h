// Every name by which a user may ask for a type: in the settings, the counters and the benchmark.

#ifndef TRUESUM_PLUGIN_BASE_TYPE_NAMES_H_
#define TRUESUM_PLUGIN_BASE_TYPE_NAMES_H_

#include <strings.h>

#include <algorithm>
#include <cstdint>
#include <sstream>
#include <string>

#include "plugin/truesum.h"

namespace truesum {

struct TypeName {
  const char* name;  // In lower case.
  uint32_t types;    // A bit for each truesum_type.
};

// truesum's own names come first. The others are those of nccl-tests, PyTorch and XLA.
inline constexpr TypeName kTypeSpellings[] = {
    {"bf16", 1U << TRUESUM_BF16},          {"fp16", 1U << TRUESUM_FP16},
    {"fp32", 1U << TRUESUM_FP32},          {"fp8_e4m3", 1U << TRUESUM_FP8_E4M3},
    {"fp8_e5m2", 1U << TRUESUM_FP8_E5M2},  {"fp8", 1U << TRUESUM_FP8_E4M3 | 1U << TRUESUM_FP8_E5M2},
    {"all", (2U << TRUESUM_FP8_E5M2) - 1}, {"bfloat16", 1U << TRUESUM_BF16},
    {"half", 1U << TRUESUM_FP16},          {"float16", 1U << TRUESUM_FP16},
    {"f16", 1U << TRUESUM_FP16},           {"float", 1U << TRUESUM_FP32},
    {"float32", 1U << TRUESUM_FP32},       {"f32", 1U << TRUESUM_FP32},
    {"f8e4m3", 1U << TRUESUM_FP8_E4M3},    {"float8_e4m3fn", 1U << TRUESUM_FP8_E4M3},
    {"f8e5m2", 1U << TRUESUM_FP8_E5M2},    {"float8_e5m2", 1U << TRUESUM_FP8_E5M2}};

// The types in a list with commas or spaces between its names, or 0 if any name is unknown.
inline uint32_t TypesNamed(std::string list) {
  std::replace(list.begin(), list.end(), ',', ' ');
  std::istringstream names(list);
  uint32_t types = 0;
  for (std::string name; names >> name;) {
    const TypeName* known = std::find_if(
        std::begin(kTypeSpellings), std::end(kTypeSpellings),
        [&](const TypeName& type) { return strcasecmp(type.name, name.c_str()) == 0; });
    if (known == std::end(kTypeSpellings)) return 0;
    types |= known->types;
  }
  return types;
}

// What TypesNamed takes, for a message.
inline std::string TypeChoices() {
  std::string text;
  for (const TypeName& type : kTypeSpellings)
    text.append(text.empty() ? "a list of " : ", ").append(type.name);
  return text;
}

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BASE_TYPE_NAMES_H_
