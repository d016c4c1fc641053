// The benchmark, whatever started its ranks.

#ifndef TRUESUM_COMMAND_BENCHMARK_H_
#define TRUESUM_COMMAND_BENCHMARK_H_

#include <string>
#include <vector>

#include "command/ranks/world.h"

namespace truesum::bench {

// Collective. Returns the exit status: 0, or 1 for wrong results, or 2 for a bad command line. Any
// other failure is reported, and ends the process with status 1 without waiting for the others.
int RunBenchmark(const std::vector<std::string>& command, World& world);

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_BENCHMARK_H_
