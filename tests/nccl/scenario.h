// Forked ranks that use NCCL.

#ifndef TRUESUM_TESTS_NCCL_SCENARIO_H_
#define TRUESUM_TESTS_NCCL_SCENARIO_H_

#include "tests/nccl/harness.h"
#include "tests/support/processes.h"

namespace truesum::test {

// Collective: the same new id in every process.
inline ncclUniqueId NewId(const Process& process) {
  ncclUniqueId id{};
  if (process.rank == 0) CHECK_NCCL(ncclGetUniqueId(&id));
  process.Broadcast(&id, sizeof(id));
  return id;
}

// As RunProcesses, with a device for each rank, or a skip.
inline std::vector<std::string> RunRanks(int size, const std::vector<std::string>& settings,
                                         const std::function<void(const Process&)>& body) {
  return RunProcesses(size, settings, [&](const Process& process) {
    if (!CanRun()) Process::Skip();
    UseDeviceOf(process.rank);
    body(process);
  });
}

// The same, with a communicator of all ranks.
inline std::vector<std::string> RunMembers(
    int size, const std::vector<std::string>& settings,
    const std::function<void(const Process&, Member&)>& body) {
  return RunRanks(size, settings, [&](const Process& process) {
    Member member(NewId(process), process.rank, size);
    body(process, member);
  });
}

// Adds to `settings` those that put each rank on the node of its letter.
inline std::vector<std::string> OnNodes(const std::string& nodes,
                                        std::vector<std::string> settings = {}) {
  for (size_t rank = 0; rank < nodes.size(); ++rank)
    settings.push_back(std::to_string(rank) + ":NCCL_HOSTID=" + nodes[rank]);
  return settings;
}

// The lines of `log` that hold both words.
inline std::vector<std::string> LinesWith(const std::string& log, const std::string& word,
                                          const std::string& other = "truesum") {
  std::vector<std::string> found;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (line.find(word) != std::string::npos && line.find(other) != std::string::npos) {
      found.push_back(line);
    }
  }
  return found;
}

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_NCCL_SCENARIO_H_
