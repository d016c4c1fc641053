#include "plugin/base/log.h"

#include <unistd.h>

#include <cstdio>
#include <mutex>
#include <set>

#include "plugin/base/log_file.h"
#include "plugin/base/process.h"

namespace truesum {
namespace {

LogFile& TheLogFile() {
  static auto* file = new LogFile(GlobalSettings().log_file);
  return *file;
}

void LogWithLabel(LogLevel level, const char* label, int rank, const std::string& text) {
  if (!Logs(level)) return;
  const std::string line = fmt::format("{}:{} truesum {} {}{}\n", HostName(), getpid(), label,
                                       rank < 0 ? "" : fmt::format("rank {}: ", rank), text);
  if (!TheLogFile().Write(line) || (level == LogLevel::kWarn && !TheLogFile().IsStandardError()))
    fputs(line.c_str(), stderr);
}

}  // namespace

void Log(LogLevel level, int rank, const std::string& text) {
  constexpr const char* kLevels[] = {"", "WARN", "INFO", "TRACE"};
  LogWithLabel(level, kLevels[static_cast<int>(level)], rank, text);
}

void LogNote(int rank, const std::string& text) {
  LogWithLabel(LogLevel::kWarn, "NOTE", rank, text);
}

void LogAsLibrary(const std::string& line) {
  if (!TheLogFile().Write(line)) fputs(line.c_str(), stdout);
}

void FlushLog() { TheLogFile().Write(""); }

void LogOnce(LogLevel level, int rank, const std::string& text) {
  static std::mutex mutex;
  static auto* seen = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  if (seen->insert(text).second) Log(level, rank, text);
}

void LogWarnings(const Settings& settings, int rank) {
  for (const std::string& warning : settings.warnings) LogOnce(LogLevel::kWarn, rank, warning);
}

}  // namespace truesum
