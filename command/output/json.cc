#include <fmt/format.h>

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <thread>

#include "command/output/output.h"
#include "truesum.h"

namespace truesum::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(GpuLink, peer_access, atomics)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(GpuFacts, name, uuid, capability, multiprocessors,
                                                  memory_bytes, links)

namespace {

using Json = nlohmann::json;

// Arguments and variables need not be UTF-8.
std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string CudaVersion(int code) { return fmt::format("{}.{}", code / 1000, code % 1000 / 10); }

Json ToJson(const Row& row, const Result& result) {
  Json json = {{"collective", Name(row.series.collective)},
               {"op", Name(row.series.op)},
               {"type", Name(row.series.type)},
               {"data", Name(row.series.data)},
               {"layout", Name(row.series.layout)},
               {"bytes", row.bytes},
               {"count", row.count},
               {"group", row.group},
               {"side", result.side},
               {"iterations", result.iterations}};
  if (!result.algorithm.empty()) {
    json["algorithm"] = result.algorithm;
    json["specialised"] = result.specialised;
  }
  if (result.graph_us) json["graph_us"] = *result.graph_us;
  if (result.eager_us) json["eager_us"] = *result.eager_us;
  if (result.host_us) json["host_us"] = *result.host_us;
  if (result.errors) {
    json["elements"] = result.errors->elements;
    json["misrounded"] = result.errors->misrounded;
    json["rms_relative_error"] = result.errors->RmsRelative();
  }
  return json;
}

}  // namespace

std::string RunAsJson(const Options& options, const Machine& machine,
                      const std::vector<Side>& sides, const std::vector<Row>& rows) {
  Json run = {{"command", options.command}, {"environment", RelevantEnvironment()},
              {"ranks", machine.ranks},     {"simulated_nodes", machine.simulated_nodes},
              {"block_cap", nullptr},       {"results", Json::array()}};
  run["route"] = truesum_last_route();
  run["addends"] = options.addends;
  run["group"] = options.group;
  run["norm_columns"] = options.norm_columns;
  Json& hardware = run["hardware"] = {{"cpu", machine.cpu},
                                      {"cpu_threads", std::thread::hardware_concurrency()},
                                      {"hosts", machine.hosts}};
  Json& versions = run["versions"] = {{"truesum", truesum_version()}};
  if (const GpuFacts* gpu = machine.gpu()) {
    hardware["gpu"] = gpu->name;
    hardware["capability"] = gpu->capability;
    hardware["gpus"] = machine.gpus_in_use;
    hardware["ranks_per_gpu"] = machine.ranks_per_gpu;
    versions["cuda_driver"] = CudaVersion(machine.cuda.driver_version);
    versions["cuda_runtime"] = CudaVersion(machine.cuda.runtime_version);
    if (const char* cap = std::getenv("NCCL_MAX_CTAS")) {
      run["block_cap"] = std::strtol(cap, nullptr, 0);
    }
  }
  if (machine.nccl) versions["nccl"] = machine.nccl->version();
  if (!machine.mpi_version.empty()) versions["mpi"] = machine.mpi_version;
  for (const Side& side : sides) run["sides"][side.name] = side.description;
  for (const Row& row : rows) {
    for (const Result& result : row.results) run["results"].push_back(ToJson(row, result));
  }
  return Dump(run);
}

std::string InventoryAsJson(const std::string& nccl_name) {
  const CudaFacts cuda = ProbeCuda();
  Json inventory = {{"truesum", truesum_version()},
                    {"cuda_driver", CudaVersion(cuda.driver_version)},
                    {"cuda_broken", cuda.broken},
                    {"why_no_gpu", cuda.why_no_gpu},
                    {"gpus", cuda.gpus},
                    {"nccl", nullptr}};
  try {
    const NcclLibrary nccl(nccl_name);
    inventory["nccl"] = {{"path", nccl.path()}, {"version", nccl.version()}};
  } catch (const std::runtime_error& error) {
    inventory["why_no_nccl"] = error.what();
  }
  return Dump(inventory);
}

}  // namespace truesum::bench
