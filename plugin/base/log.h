// truesum's log, filtered by the level of the settings. Lines go to the log file while that is
// open, and otherwise to standard error. Warnings go to both, as ranks may overwrite each other's
// file.

#ifndef TRUESUM_PLUGIN_BASE_LOG_H_
#define TRUESUM_PLUGIN_BASE_LOG_H_

#include <string>

#include "plugin/base/environment.h"

namespace truesum {

inline bool Logs(LogLevel level) { return level <= GlobalSettings().log_level; }

// `rank` is negative where none is known.
void Log(LogLevel level, int rank, const std::string& text);

// Logs what is no fault, wherever a warning would show.
void LogNote(int rank, const std::string& text);

// Logs a whole line where the library behind truesum logs: in the file, or on standard output.
void LogAsLibrary(const std::string& line);

// Copies to the log file the lines that came before it was open.
void FlushLog();

// Logs a text only the first time, for what would otherwise repeat with every call.
void LogOnce(LogLevel level, int rank, const std::string& text);

// Logs each of the warnings that reading the settings gave, once.
void LogWarnings(const Settings& settings, int rank);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BASE_LOG_H_
