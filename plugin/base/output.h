// Writes to a descriptor as a guest must: with no signal to the program, and no endless wait.

#ifndef TRUESUM_PLUGIN_BASE_OUTPUT_H_
#define TRUESUM_PLUGIN_BASE_OUTPUT_H_

#include <string>
#include <string_view>

#include "plugin/base/status.h"

namespace truesum {

// Writes all of `text`, or says why only a part of it was written. A non-blocking descriptor gets
// a second to make room. `name` is for the message.
Status WriteAll(int descriptor, std::string_view text, const std::string& name);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BASE_OUTPUT_H_
