// The contenders of a run, and what they own.

#ifndef TRUESUM_COMMAND_MEASURE_SIDES_H_
#define TRUESUM_COMMAND_MEASURE_SIDES_H_

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "command/cases/options.h"
#include "command/device/device.h"
#include "command/ranks/communicator.h"
#include "command/ranks/machine.h"
#include "command/ranks/team.h"
#include "command/ranks/world.h"

namespace truesum::bench {

// Buffers are this much longer than the largest message, for misaligned layouts.
inline constexpr size_t kSlackElements = 8;

struct Buffers {
  Buffer send;
  Buffer recv;
  bool symmetric = false;  // All ranks must use the same offsets.
};

struct Side {
  enum class Kind { kTruesum, kPeer, kFloor };

  std::string name;
  std::string description;
  Kind kind = Kind::kTruesum;
  Buffers buffers;
  std::function<void(const Call&)> run;
};

class Sides {
 public:
  // Collective. Loads NCCL into `machine` if a side needs it.
  Sides(const Options& options, World& world, Machine& machine, Device& device);

  const std::vector<Side>& all() const { return sides_; }

  // Throws if a call that was enqueued has failed since.
  void CheckHealth() const;
  // Ends waiting kernels.
  void Abort();

 private:
  std::vector<std::string> DefaultNames() const;
  Side MakeSide(const std::string& name);
  Side MakeGpuSide(const std::string& name, Gpu& gpu);
  Side MakeTeamSide(const std::string& name, const std::string& settings, bool on_team_buffers);
  Side MakeFp32Side(const std::string& name, Gpu& gpu);
  Communicator& communicator();
  const Buffers& ordinary();
  const Buffers& windows();

  const Options& options_;
  World& world_;
  Machine& machine_;
  Device& device_;
  size_t buffer_bytes_;
  // Buffers come after their owners, so that they go first.
  std::optional<Communicator> communicator_;
  std::list<Team> teams_;
  Buffers ordinary_;
  Buffers windows_;
  std::vector<Side> sides_;
};

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_MEASURE_SIDES_H_
