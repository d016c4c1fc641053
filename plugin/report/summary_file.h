// This process's entry in a summary file, which other processes may be writing to as well.

#ifndef TRUESUM_PLUGIN_REPORT_SUMMARY_FILE_H_
#define TRUESUM_PLUGIN_REPORT_SUMMARY_FILE_H_

#include <sys/types.h>

#include <string>

#include "plugin/base/status.h"

namespace truesum {

class SummaryFile {
 public:
  // In `pattern`, %p stands for the process id and %h for the host.
  explicit SummaryFile(const std::string& pattern);

  // Appends `text`, or puts it in the place of this object's previous text. A pipe or a terminal
  // cannot be rewritten, so it gets only the text that is the `last`. A failure leaves a file as it
  // was. The cost does not grow with the file.
  Status Write(const std::string& text, bool last);

 private:
  Status WriteToStream(const std::string& text) const;
  Status Update(int file, const std::string& text);
  Status Append(int file, const std::string& text, off_t* offset) const;
  Status Overwrite(int file, const std::string& text) const;
  bool FindOwnEntry(int file);

  std::string path_;
  std::string written_;
  off_t offset_ = 0;  // Where that text was last seen. Other writers' entries move it as they grow.
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_REPORT_SUMMARY_FILE_H_
