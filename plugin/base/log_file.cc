#include "plugin/base/log_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "plugin/base/output.h"

namespace truesum {

bool LogFile::Write(const std::string& line) {
  constexpr size_t kMostHeldBytes = 64 << 10;
  if (path_.empty()) return false;
  const std::lock_guard lock(mutex_);
  if (FindDescriptor()) return WriteAll(descriptor_, std::exchange(held_, {}) + line, path_).ok();
  if (held_.size() < kMostHeldBytes) held_ += line;
  return false;
}

bool LogFile::IsStandardError() {
  const std::lock_guard lock(mutex_);
  return descriptor_ >= 0 && WritesToFile(STDERR_FILENO);
}

bool LogFile::WritesToFile(int descriptor) const {
  struct stat facts = {};
  return fstat(descriptor, &facts) == 0 && facts.st_dev == file_.st_dev &&
         facts.st_ino == file_.st_ino && (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY;
}

bool LogFile::FindDescriptor() {
  // The library may have closed the file, and the number may now be that of another one.
  if (descriptor_ >= 0 && WritesToFile(descriptor_)) return true;
  descriptor_ = -1;
  if (stat(path_.c_str(), &file_) != 0) return false;
  // If the file is also a standard stream, the library's descriptor is the higher one.
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end; entry != end;
       entry.increment(error)) {
    const auto number = static_cast<int>(strtol(entry->path().filename().c_str(), nullptr, 10));
    if (number > descriptor_ && WritesToFile(number)) descriptor_ = number;
  }
  return descriptor_ >= 0;
}

}  // namespace truesum
