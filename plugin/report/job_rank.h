// Finds a process's rank in its job, which differs from its rank in most of its teams.

#ifndef TRUESUM_PLUGIN_REPORT_JOB_RANK_H_
#define TRUESUM_PLUGIN_REPORT_JOB_RANK_H_

#include "plugin/base/settings.h"

namespace truesum {

class JobRank {
 public:
  explicit JobRank(const Settings& settings)
      : launcher_rank_(settings.launcher_rank), launcher_ranks_(settings.launcher_ranks) {}

  // The first of the largest teams names the process. One with several GPUs has a rank for each,
  // and goes by the lowest.
  void Add(int rank, int size, int ordinal) {
    if (size < size_ || (size == size_ && (ordinal == ordinal_ || rank > rank_))) return;
    rank_ = rank;
    size_ = size;
    ordinal_ = ordinal;
  }

  // This is negative while the process is in no team. A launcher that has started fewer processes
  // than a team has ranks has only started their parents, and its number does not tell them apart.
  int Get() const {
    return size_ > 0 && launcher_ranks_ >= size_ ? static_cast<int>(launcher_rank_) : rank_;
  }

 private:
  int64_t launcher_rank_;
  int64_t launcher_ranks_;
  int rank_ = -1;
  int size_ = 0;
  int ordinal_ = 0;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_REPORT_JOB_RANK_H_
