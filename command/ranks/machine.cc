#include "command/ranks/machine.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace truesum::bench {
namespace {

using Label = std::array<char, 72>;

void SetDefault(const char* name, const std::string& value) { setenv(name, value.c_str(), 0); }

std::string CpuName() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    if (line.rfind("model name", 0) == 0) return line.substr(line.find(':') + 2);
  }
  return "unknown CPU";
}

struct Census {
  int groups = 0;
  int largest_group = 0;
  int place_in_group = 0;
};

// Collective. Groups the ranks by their labels.
Census TakeCensus(const Label& mine, World& world) {
  const std::vector<Label> all = world.AllGather(mine);
  std::map<Label, int> members;
  Census census;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (rank == world.rank()) census.place_in_group = members[mine];
    census.largest_group = std::max(census.largest_group, ++members[all[rank]]);
  }
  census.groups = static_cast<int>(members.size());
  return census;
}

}  // namespace

Machine PlaceRanks(const Options& options, World& world) {
  Machine machine;
  machine.ranks = world.size();
  machine.cpu = CpuName();
  machine.mpi_version = world.MpiVersion();
  SetDefault("TRUESUM_TIMEOUT", std::to_string(options.timeout_seconds));

  Label host{};
  gethostname(host.data(), host.size() - 1);
  const Census hosts = TakeCensus(host, world);
  machine.hosts = hosts.groups;
  if (options.host) return machine;

  machine.cuda = ProbeCuda();
  if (machine.cuda.broken) {
    throw std::runtime_error("CUDA does not work (" + machine.cuda.why_no_gpu +
                             "); --host runs without it");
  }
  const std::vector<GpuFacts>& gpus = machine.cuda.gpus;
  if (world.Max(static_cast<double>(gpus.size())) == 0) return machine;
  if (gpus.empty()) throw std::runtime_error("other ranks have a GPU, and this one has none");

  machine.ordinal = hosts.place_in_group % static_cast<int>(gpus.size());
  Label uuid{};
  machine.gpu()->uuid.copy(uuid.data(), uuid.size());
  const Census sharing = TakeCensus(uuid, world);
  machine.gpus_in_use = sharing.groups;
  machine.ranks_per_gpu = sharing.largest_group;
  if (machine.ranks_per_gpu > 1) {
    // Blocks wait for their peers' blocks, so all ranks' must be resident together.
    const int blocks = std::min(machine.gpu()->multiprocessors, 128) / machine.ranks_per_gpu;
    SetDefault("NCCL_MAX_CTAS", std::to_string(std::max(blocks, 1)));
  }
  return machine;
}

void LoadNccl(const Options& options, int rank, Machine& machine) {
  if (machine.hosts == 1) SetDefault("NCCL_SOCKET_IFNAME", "lo");
  const bool shared = machine.ranks_per_gpu > 1;
  if (shared) {
    SetDefault("NCCL_MULTI_RANK_GPU_ENABLE", "1");
    SetDefault("NCCL_NVLS_ENABLE", "0");  // A multicast group takes each GPU once.
  }
  machine.nccl.emplace(options.nccl);

  std::vector<int> nodes = options.node_of_rank;
  if (shared && !machine.nccl->AcceptsSharedGpus() && nodes.empty()) {
    nodes.resize(machine.ranks);
    std::iota(nodes.begin(), nodes.end(), 0);
  }
  if (nodes.empty()) return;
  machine.simulated_nodes = nodes.back() + 1;
  setenv("NCCL_HOSTID", ("simulated-node-" + std::to_string(nodes[rank])).c_str(), 1);
  if (machine.hosts == 1) SetDefault("NCCL_IB_DISABLE", "1");
}

std::map<std::string, std::string> RelevantEnvironment() {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (text.rfind("NCCL_", 0) != 0 && text.rfind("TRUESUM_", 0) != 0) continue;
    const size_t equals = text.find('=');
    variables[text.substr(0, equals)] = text.substr(equals + 1);
  }
  return variables;
}

}  // namespace truesum::bench
