// The log file of the library that truesum stands before. That library empties the file as it opens
// it, and writes at an offset of its own, so it would overwrite whatever anyone else appends.
// truesum therefore never opens the file, and writes through the library's descriptor.

#ifndef TRUESUM_PLUGIN_BASE_LOG_FILE_H_
#define TRUESUM_PLUGIN_BASE_LOG_FILE_H_

#include <sys/stat.h>

#include <mutex>
#include <string>
#include <utility>

namespace truesum {

class LogFile {
 public:
  // With an empty path, there is no file.
  explicit LogFile(std::string path) : path_(std::move(path)) {}

  // Returns whether the line is in the file now. A line that comes before the file is open is
  // written ahead of the next one, which may be empty.
  bool Write(const std::string& line);

  bool IsStandardError();

 private:
  bool WritesToFile(int descriptor) const;
  bool FindDescriptor();

  const std::string path_;
  std::mutex mutex_;
  struct stat file_ = {};
  int descriptor_ = -1;
  std::string held_;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BASE_LOG_FILE_H_
