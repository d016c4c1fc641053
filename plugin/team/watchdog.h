// One thread looks after all teams' waiting kernels, 20 times a second. It exists only while there
// is something to look after.

#ifndef TRUESUM_PLUGIN_TEAM_WATCHDOG_H_
#define TRUESUM_PLUGIN_TEAM_WATCHDOG_H_

#include "plugin/base/status.h"

namespace truesum {

class Watched {
 public:
  // Only that thread calls this. It must not wait, and so must not use CUDA.
  virtual void Tick() = 0;

 protected:
  ~Watched() = default;
};

Status StartWatching(Watched* watched);
// After this, no Tick runs. It does nothing for what is not being watched.
void StopWatching(Watched* watched);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_TEAM_WATCHDOG_H_
