// Reads the process's settings: truesum's variables and those of NCCL's that bind it, from the
// environment and from the files in which NCCL looks for them.

#ifndef TRUESUM_PLUGIN_BASE_ENVIRONMENT_H_
#define TRUESUM_PLUGIN_BASE_ENVIRONMENT_H_

#include <string>

#include "plugin/base/settings.h"

namespace truesum {

// The process's settings, read at the first call, and the same with a NULL-terminated list of
// "NAME=value" on top.
const Settings& GlobalSettings();
Settings SettingsWith(const char* const* overrides);

// What SettingsWith would give now. It does not count as that first call, so the program may still
// change its environment.
Settings PeekAtSettings(const char* const* overrides);

// NCCL itself reports bad values of its own variables, so here they count as unset.
Settings ParseAllSettings(const Variables& variables);

// The host's name as NCCL writes it in its log and in that file's name.
std::string HostNameInLog();

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BASE_ENVIRONMENT_H_
