#include "plugin/report/summary_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "plugin/base/descriptor.h"
#include "plugin/base/output.h"
#include "plugin/base/poll.h"
#include "plugin/base/process.h"

namespace truesum {
namespace {

// An entry that changes its size moves at most this much of what follows it.
constexpr off_t kMostMovedBytes = 1 << 20;

std::string ReadAt(int file, off_t offset, size_t bytes) {
  std::string text(bytes, '\0');
  text.resize(std::max<ssize_t>(pread(file, text.data(), bytes, offset), 0));
  return text;
}

// Returns false if another process keeps the lock. A file system without locks is used without.
bool LockSoon(int file) {
  const auto locked = [file] {
    return flock(file, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  };
  return PollUntil(locked, std::chrono::seconds(3));
}

}  // namespace

SummaryFile::SummaryFile(const std::string& pattern)
    : path_(ExpandPath(pattern, {{"%h", HostName()}})) {}

Status SummaryFile::Write(const std::string& text, bool last) {
  if (text == written_) return {};
  // A name such as /dev/stdout may lead to a regular file that the program is writing to.
  struct stat facts = {};
  const bool stream = lstat(path_.c_str(), &facts) == 0 && !S_ISREG(facts.st_mode) &&
                      (path_.rfind("/dev/", 0) == 0 || path_.rfind("/proc/", 0) == 0 ||
                       (stat(path_.c_str(), &facts) == 0 && !S_ISREG(facts.st_mode)));
  if (stream) return last ? WriteToStream(text) : Status{};

  const Descriptor file(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file.valid()) return SystemError("opening " + path_);
  if (!LockSoon(file.number()))
    return {TRUESUM_SYSTEM_ERROR, "another process keeps " + path_ + " locked"};
  Status status = Catching([&] { return Update(file.number(), text); });
  // Closing would not release the lock if another thread had forked meanwhile.
  flock(file.number(), LOCK_UN);
  if (status.ok()) written_ = text;
  return status;
}

Status SummaryFile::WriteToStream(const std::string& text) const {
  const Descriptor file(open(path_.c_str(), O_WRONLY | O_APPEND | O_NONBLOCK | O_CLOEXEC));
  if (file.valid()) return WriteAll(file.number(), text, path_);
  if (errno != ENXIO) return SystemError("opening " + path_);
  return {TRUESUM_SYSTEM_ERROR, path_ + " is a pipe without a reader, or a socket"};
}

Status SummaryFile::Update(int file, const std::string& text) {
  if (!FindOwnEntry(file)) return Append(file, text, &offset_);
  if (text.size() == written_.size()) return Overwrite(file, text);

  const off_t own_end = offset_ + static_cast<off_t>(written_.size());
  const off_t tail_bytes = std::max<off_t>(lseek(file, 0, SEEK_END) - own_end, 0);
  off_t end = 0;
  if (tail_bytes > kMostMovedBytes) {
    // The old entry becomes spaces at the start of the next line, which leaves JSON lines valid.
    TRUESUM_TRY(Append(file, text, &end));
    Status blanked = Overwrite(file, std::string(written_.size(), ' '));
    offset_ = end;
    return blanked;
  }
  const std::string moved = text + ReadAt(file, own_end, tail_bytes);
  if (text.size() > written_.size()) {
    // Growing comes first, as it is the step that fails on a full disk.
    TRUESUM_TRY(Append(file, std::string(text.size() - written_.size(), ' '), &end));
    return Overwrite(file, moved);
  }
  TRUESUM_TRY(Overwrite(file, moved));
  if (ftruncate(file, offset_ + static_cast<off_t>(moved.size())) == 0) return {};
  return SystemError("shortening " + path_);
}

Status SummaryFile::Append(int file, const std::string& text, off_t* offset) const {
  // The file may also be a log, whose writer takes no lock.
  fcntl(file, F_SETFL, O_APPEND);
  const off_t start = lseek(file, 0, SEEK_END);
  Status status = WriteAll(file, text, path_);
  fcntl(file, F_SETFL, 0);
  const off_t end = lseek(file, 0, SEEK_CUR);
  if (status.ok()) {
    *offset = end - static_cast<off_t>(text.size());
  } else if (end != start && ftruncate(file, start) != 0) {
    status.message += ", and a part of the entry remains";
  }
  return status;
}

Status SummaryFile::Overwrite(int file, const std::string& text) const {
  lseek(file, offset_, SEEK_SET);
  return WriteAll(file, text, path_);
}

bool SummaryFile::FindOwnEntry(int file) {
  if (written_.empty()) return false;
  for (const off_t reach : {off_t{0}, kMostMovedBytes >> 6, kMostMovedBytes}) {
    const off_t begin = std::max<off_t>(offset_ - reach, 0);
    const size_t found = ReadAt(file, begin, written_.size() + 2 * reach).rfind(written_);
    if (found == std::string::npos) continue;
    offset_ = begin + static_cast<off_t>(found);
    return true;
  }
  return false;
}

}  // namespace truesum
