// A team of all ranks, through the C API.

#ifndef TRUESUM_COMMAND_RANKS_TEAM_H_
#define TRUESUM_COMMAND_RANKS_TEAM_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "command/device/device.h"
#include "command/ranks/world.h"
#include "truesum.h"

namespace truesum::bench {

// Says what is wrong with such a list as Team takes, or with the environment. Empty if nothing is.
std::string FaultInSettings(const std::string& settings);

class Team {
 public:
  // Collective. `settings` is a list such as "TRUESUM_MODE=atomic,TRUESUM_ATOMICS=cas".
  Team(const std::string& settings, World& world, const Device& device);

  void Reduce(const Call& call) const;
  // Collective. Free it before the team.
  Buffer Allocate(size_t bytes) const;
  // Throws if a call that was enqueued has failed since.
  void CheckHealth() const;
  // Ends waiting kernels.
  void Abort() const;

 private:
  std::unique_ptr<truesum_team, decltype(&truesum_team_destroy)> team_;
  void* stream_;
};

// Tells from truesum's counters what it has done since this object was made.
class Witness {
 public:
  Witness();

  // An algorithm, or "forwarded", or nothing if truesum saw no call.
  std::string Algorithm() const;
  bool SawSpecialisedKernel() const;

 private:
  std::map<std::string, uint64_t> calls_before_;
  uint64_t specialised_before_;
};

bool IsExact(const std::string& algorithm);

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_RANKS_TEAM_H_
