// The output, as text and as JSON.

#ifndef TRUESUM_COMMAND_OUTPUT_OUTPUT_H_
#define TRUESUM_COMMAND_OUTPUT_OUTPUT_H_

#include <string>
#include <vector>

#include "command/cases/case.h"
#include "command/cases/options.h"
#include "command/measure/sides.h"
#include "command/ranks/machine.h"

namespace truesum::bench {

// "64K" for 65536, as the flags and the settings take it.
std::string FormatBytes(size_t bytes);

std::string Preamble(const Machine& machine, const std::vector<Side>& sides);

std::string Title(const Series& series);

// The rows of one series: with nccl-tests' columns and a line for each side, or with a line for
// each size.
std::string FullTable(const std::vector<Row>& rows, int ranks);
std::string CompactTable(const std::vector<Row>& rows);

// The ten rows, of any series, in which the first side compares worst with another.
std::string WorstTable(const std::vector<Row>& rows);

std::string RunAsJson(const Options& options, const Machine& machine,
                      const std::vector<Side>& sides, const std::vector<Row>& rows);

// The GPUs and the NCCL called `nccl_name`, for `truesum check`.
std::string InventoryAsJson(const std::string& nccl_name);

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_OUTPUT_OUTPUT_H_
