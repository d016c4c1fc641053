// Several jobs in one launch, which a single block runs one after the other. The parameters hold
// the first job, and for each later one the words in which it differs from the one before.

#ifndef TRUESUM_KERNELS_LAUNCH_SEVERAL_H_
#define TRUESUM_KERNELS_LAUNCH_SEVERAL_H_

#include <algorithm>
#include <cstring>

#include "kernels/machine/portable.h"

namespace truesum {

template <class Work>
class Several {
 public:
  explicit Several(const Work& first) : first_(first) {}

  const Work& first() const { return first_; }
  bool has_several() const { return changes_ > 0; }

  // Returns false, and changes nothing, if there is no room. `before` must be the latest job.
  bool Add(const Work& before, const Work& next) {
    uint32_t words[2][kWords];
    memcpy(words[0], &before, sizeof before);
    memcpy(words[1], &next, sizeof next);
    int count = changes_;
    for (int i = 0; i < kWords; ++i) {
      if (words[0][i] == words[1][i] && (i + 1 < kWords || count > changes_)) continue;
      if (count == kMostChanges) return false;
      places_[count] = i;
      words_[count++] = words[1][i];
    }
    places_[count - 1] |= kLastOfJob;
    changes_ = count;
    return true;
  }

  // Leaves each job in `words` in turn, and calls run() for it. Only a thread that `writes` changes
  // them, and it calls meet() before and after.
  template <class Meet, class Run>
  TRUESUM_INLINE void ForEach(uint32_t* words, bool writes, Meet meet, Run run) const {
    for (int i = 0; writes && i < kWords; ++i)
      words[i] = reinterpret_cast<const uint32_t*>(&first_)[i];
    for (int next = 0;;) {
      meet();
      run();
      if (next == changes_) return;
      meet();
      do {
        if (writes) words[places_[next] & ~kLastOfJob] = words_[next];
      } while ((places_[next++] & kLastOfJob) == 0);
    }
  }

  static constexpr int kWords = sizeof(Work) / 4;

 private:
  static constexpr int kParameterBytes = 4096;
  static constexpr int kMostChanges = (kParameterBytes - sizeof(Work) - 16) / 6;
  static constexpr uint16_t kLastOfJob = 0x8000;

  Work first_;
  int changes_ = 0;
  uint32_t words_[kMostChanges];
  uint16_t places_[kMostChanges];
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_LAUNCH_SEVERAL_H_
