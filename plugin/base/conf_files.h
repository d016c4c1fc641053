// The variables of nccl.conf. NCCL takes a line only if it is exactly NAME=value, so its own
// variables are read just so. truesum's are also read as editors save them and as shells take them.

#ifndef TRUESUM_PLUGIN_BASE_CONF_FILES_H_
#define TRUESUM_PLUGIN_BASE_CONF_FILES_H_

#include <string>
#include <vector>

#include "plugin/base/variables.h"

namespace truesum {

// Adds what the files set and the environment, which is in `variables`, does not. Returns a warning
// for each line that seems meant for truesum and has no effect.
std::vector<std::string> AddConfFiles(const std::vector<std::string>& paths, Variables* variables);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BASE_CONF_FILES_H_
