// Where the ranks run, and the environment that makes NCCL and truesum work there.

#ifndef TRUESUM_COMMAND_RANKS_MACHINE_H_
#define TRUESUM_COMMAND_RANKS_MACHINE_H_

#include <map>
#include <optional>
#include <string>

#include "command/cases/options.h"
#include "command/device/gpu.h"
#include "command/ranks/communicator.h"
#include "command/ranks/world.h"

namespace truesum::bench {

struct Machine {
  int ranks = 0;
  int hosts = 0;
  int simulated_nodes = 0;  // 0: none.
  std::string cpu;
  std::string mpi_version;
  CudaFacts cuda;
  int ordinal = -1;  // This rank's GPU; -1 on the host.
  int gpus_in_use = 0;
  int ranks_per_gpu = 0;  // On the fullest GPU.
  std::optional<NcclLibrary> nccl;

  const GpuFacts* gpu() const { return ordinal < 0 ? nullptr : &cuda.gpus[ordinal]; }
};

// Collective. Gives each rank a GPU, if there are any, and caps the blocks of ranks that share one.
Machine PlaceRanks(const Options& options, World& world);

// Loads NCCL. Simulates nodes on request, or if it would refuse ranks that share a GPU.
void LoadNccl(const Options& options, int rank, Machine& machine);

// The variables that steer NCCL and truesum.
std::map<std::string, std::string> RelevantEnvironment();

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_RANKS_MACHINE_H_
