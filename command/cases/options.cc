#include "command/cases/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <random>
#include <regex>
#include <tuple>

#include "command/cases/element.h"
#include "plugin/base/type_names.h"
#include "truesum.h"

namespace truesum::bench {
namespace {

constexpr size_t kMostSizes = 100000;

size_t ParseBytes(const std::string& flag, const std::string& text) {
  static const std::regex kSize(R"((\d{1,13}(?:\.\d{1,13})?)(?:([kmg])(?:i?b)?|b)?)",
                                std::regex::icase);
  std::smatch match;
  if (std::regex_match(text, match, kSize)) {
    const size_t power = match[2].matched ? std::string("kKmMgG").find(match[2]) / 2 + 1 : 0;
    const double bytes = std::ldexp(std::stod(match[1]), static_cast<int>(10 * power));
    if (bytes >= 2 && bytes <= 0x1p40) return static_cast<size_t>(bytes);
  }
  throw UsageError(flag + " takes sizes from 2 bytes to 1024G, such as 4096, 64K or 2.5G, not '" +
                   text + "'");
}

struct SizeFlags {
  std::string least = "1K";
  std::string most = "32M";
  std::string step;
  int factor = 8;
  std::vector<std::string> list;
};

std::vector<size_t> Sizes(const SizeFlags& flags) {
  std::vector<size_t> sizes;
  sizes.reserve(flags.list.size());
  for (const std::string& text : flags.list) sizes.push_back(ParseBytes("--sizes", text));
  if (!sizes.empty()) return sizes;

  const size_t least = ParseBytes("-b", flags.least);
  const size_t most = ParseBytes("-e", flags.most);
  const size_t step = flags.step.empty() ? 0 : ParseBytes("-i", flags.step);
  if (least > most) throw UsageError("-b " + flags.least + " is above -e " + flags.most);
  for (size_t size = least; size <= most; size = step > 0 ? size + step : size * flags.factor) {
    if (sizes.size() == kMostSizes) throw UsageError("-i " + flags.step + " makes too many sizes");
    sizes.push_back(size);
  }
  return sizes;
}

std::vector<int> NodeOfRank(const std::string& text, int ranks) {
  static const std::regex kGrid(R"(([1-9]\d{0,3})x([1-9]\d{0,3}))");
  static const std::regex kSum(R"([1-9]\d{0,3}(\+[1-9]\d{0,3})*)");
  std::vector<int> node_sizes;
  std::smatch match;
  if (std::regex_match(text, match, kGrid)) {
    node_sizes.assign(std::stoi(match[1]), std::stoi(match[2]));
  } else if (std::regex_match(text, kSum)) {
    std::istringstream terms(text);
    for (int size = 0; terms >> size;) node_sizes.push_back(size);
  } else {
    throw UsageError("--nodes takes NODESxRANKS such as 2x4, or a sum such as 3+1, not '" + text +
                     "'");
  }
  std::vector<int> nodes;
  for (size_t node = 0; node < node_sizes.size(); ++node) {
    nodes.insert(nodes.end(), node_sizes[node], static_cast<int>(node));
  }
  if (nodes.size() != static_cast<size_t>(ranks)) {
    throw UsageError(
        fmt::format("--nodes {} needs {} ranks, but there are {}", text, nodes.size(), ranks));
  }
  return nodes;
}

// A flag that takes a list of an enum's names, or "all", which stands for the first `in_all` of
// them.
template <typename Enum>
class EnumFlag {
 public:
  EnumFlag(CLI::App& app, const std::string& flag, const std::string& preset,
           const std::string& help, size_t in_all = SIZE_MAX)
      : chosen_{preset}, in_all_(in_all) {
    std::vector<std::string> allowed = Names(Enum{});
    allowed.emplace_back("all");
    app.add_option(flag, chosen_, help)->delimiter(',')->check(CLI::IsMember(allowed));
  }

  void Choose(const std::string& name) { chosen_ = {name}; }

  std::vector<Enum> values() const {
    const std::vector<std::string> names = Names(Enum{});
    std::vector<Enum> values;
    for (size_t index = 0; index < names.size(); ++index) {
      if ((Has("all") && index < in_all_) || Has(names[index]))
        values.push_back(static_cast<Enum>(index));
    }
    return values;
  }

 private:
  bool Has(const std::string& name) const {
    return std::find(chosen_.begin(), chosen_.end(), name) != chosen_.end();
  }

  std::vector<std::string> chosen_;
  size_t in_all_;
};

std::vector<Type> Types(const std::string& list) {
  const uint32_t chosen = TypesNamed(list);
  if (chosen == 0) throw UsageError(fmt::format("-d takes {}, not '{}'", TypeChoices(), list));
  std::vector<Type> types;
  for (int type = 0; chosen >> type != 0; ++type) {
    if ((chosen >> type & 1) != 0) types.push_back(static_cast<Type>(type));
  }
  return types;
}

void AddTimingFlags(CLI::App& app, Options& options) {
  const CLI::Range from_zero(0, 1000000);
  const CLI::Range from_one(1, 1000000);
  app.add_option("-n,--iters", options.iterations, "Calls a timing or a graph; 0 scales to size")
      ->check(from_zero);
  app.add_option("-w,--warmup_iters", options.warmup_iterations, "Untimed calls after the first")
      ->check(from_zero);
  app.add_option("-G,--cudagraph", options.graph_launches, "Graph replays a timing; 0 for none")
      ->check(from_zero);
  app.add_flag_callback(
      "--no_eager", [&options] { options.eager = false; }, "On a GPU, time graph replay only");
  app.add_flag("--between_products", options.between_products,
               "Time what a call adds to a graph of matrix products, which empty the caches");
  app.add_option("--repeats", options.repeats, "Timings to take the median of")->check(from_one);
  app.add_option(
         "--stress", options.stress_seconds,
         "Time nothing, but verify random cases, up to the largest size, for so many seconds")
      ->check(CLI::NonNegativeNumber);
  app.add_option("-c,--check", options.check, "Compare every element with the exact result");
  app.add_option("-T,--timeout", options.timeout_seconds, "Seconds to wait for a timing")
      ->check(from_one);
  app.add_option("-g,--ngpus", "For nccl-tests' command lines: one GPU a rank")
      ->check(CLI::IsMember({"1"}));
  app.add_option("-t,--nthreads", "Likewise: one thread a rank")->check(CLI::IsMember({"1"}));
}

void AddSideFlags(CLI::App& app, Options& options) {
  app.add_option("--sides", options.sides,
                 "The contenders; ratios are to the first. truesum, api, api_buffers, atomic, "
                 "atomic_cas, atomic_buffers, copy; on a GPU also nccl, nccl_fp32, nccl_window, "
                 "truesum_window, empty, sglang_push, sglang_push2, sglang_pull, sglang_pull2, "
                 "with --norm sglang_fused and sglang_norm; on "
                 "the host with MPI also mpi")
      ->delimiter(',');
  app.add_option("--tuning", options.tunings,
                 "Add a side: the C API with settings, as TRUESUM_A=1,TRUESUM_B=2. Repeatable");
  app.add_option("--buffer_tuning", options.buffer_tunings, "The same, on team buffers");
  app.add_flag("--thresholds", options.thresholds,
               "Time each algorithm, and print the best thresholds for this machine")
      ->excludes("--sides", "--tuning", "--buffer_tuning");
  app.add_flag("--host", options.host, "Use host memory even if there is a GPU");
  app.add_option("--nccl", options.nccl, "The NCCL library to load");
  app.add_option("--sglang", options.sglang, "The library for SGLang's sides");
}

}  // namespace

std::optional<Options> ParseOptions(const std::vector<std::string>& command, int ranks,
                                    std::ostream& out) {
  Options options;
  options.command = command;
  CLI::App app("Times floating-point reductions, and counts misrounded elements.", command.at(0));
  app.option_defaults()->always_capture_default();
  app.set_version_flag("--version", truesum_version());

  SizeFlags sizes;
  app.add_option("-b,--minbytes", sizes.least, "The smallest input a rank");
  app.add_option("-e,--maxbytes", sizes.most, "The largest");
  auto* factor = app.add_option("-f,--stepfactor", sizes.factor, "The factor between sizes")
                     ->check(CLI::Range(2, 1 << 20));
  app.add_option("-i,--stepbytes", sizes.step, "Or the difference")->excludes(factor);
  app.add_option("--sizes", sizes.list, "Or a list")
      ->delimiter(',')
      ->excludes("-b", "-e", "-f", "-i");
  EnumFlag<Collective> collectives(app, "--collective", "all", "Collectives; all leaves out reduce",
                                   2);
  EnumFlag<Op> ops(app, "-o,--op", "sum", "Operations; all leaves out scaled", 2);
  std::vector<std::string> types = {"bfloat16"};
  app.add_option("-d,--datatype", types, "Types, by any of the names that TRUESUM_TYPES takes")
      ->delimiter(',');
  EnumFlag<Data> data(app, "--data", "normal", "Kinds of input");
  EnumFlag<Layout> layouts(app, "--layout", "aligned", "Layouts of the buffers");
  app.add_option("--addends", options.addends,
                 "Inputs of that size a rank; the results go unchecked")
      ->check(CLI::Range(1, 4096));
  app.add_option("--norm", options.norm_columns,
                 "Add a residual and an RMSNorm, on rows of this length; the results go unchecked")
      ->check(CLI::Range(1, 1 << 20));
  app.add_option("--group", options.group, "Split each call into a group of so many, on a GPU")
      ->check(CLI::Range(1, 100000));
  app.add_option("--draws", options.draws,
                 "Time so many random cases within the other flags, and print the ten worst")
      ->check(CLI::Range(1, 100000));
  app.add_option("--seed", options.seed, "The seed of --draws");
  AddTimingFlags(app, options);
  AddSideFlags(app, options);
  std::string nodes;
  app.add_option("--nodes", nodes, "Simulate nodes for NCCL, such as 2x4 or 3+1");
  app.add_flag("--compact", options.compact, "One row a size, one column a side");
  app.add_flag("--progress", options.progress, "Report progress on standard error");
  app.add_option("-J,--output_file,--json", options.json_path, "Also write JSON to this file");

  try {
    app.parse(std::vector<std::string>(command.rbegin(), command.rend() - 1));
  } catch (const CLI::Success& request) {
    app.exit(request, out);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }

  if (options.layer()) options.check = false;
  if (options.stress_seconds > 0 && (!options.check || options.thresholds))
    throw UsageError(
        "--stress verifies plain sums, and so excludes -c 0, --addends, --norm and --thresholds");
  if (options.draws > 0 && (options.stress_seconds > 0 || options.thresholds || options.layer()))
    throw UsageError("--draws excludes --stress, --thresholds, --addends and --norm");
  if ((options.norm_columns > 0 || options.group > 1) && app.count("--collective") == 0)
    collectives.Choose("all_reduce");
  if (options.between_products) options.eager = false;
  if (!options.eager && options.graph_launches == 0) {
    throw UsageError(std::string(options.between_products ? "--between_products" : "--no_eager") +
                     " with -G 0 leaves nothing to time");
  }
  if (options.thresholds && factor->empty()) sizes.factor = 2;
  options.sizes = Sizes(sizes);
  if (!nodes.empty()) options.node_of_rank = NodeOfRank(nodes, ranks);
  for (const Type type : Types(fmt::to_string(fmt::join(types, ",")))) {
    for (const Data kind : data.values()) {
      for (const Op op : ops.values()) {
        for (const Layout layout : layouts.values()) {
          for (const Collective collective : collectives.values()) {
            options.series.push_back({collective, op, kind, layout, type});
          }
        }
      }
    }
  }
  return options;
}

size_t CountFor(const Series& series, size_t bytes, int ranks) {
  const size_t element_bytes = Encoding::Of(series.type).bytes;
  const size_t vector_elements = 16 / element_bytes;
  size_t count = bytes / element_bytes;
  if (series.collective == Collective::kReduceScatter) {
    count /= ranks;
    if (count > vector_elements) count -= count % vector_elements;
  }
  count = std::max<size_t>(count, 1);
  return series.layout == Layout::kOdd ? (count - 1) | 1 : count;
}

Row RowFor(const Series& series, size_t count, int group, int ranks) {
  const size_t slices = series.collective == Collective::kReduceScatter ? ranks : 1;
  return {series, slices * count * Encoding::Of(series.type).bytes, count, group, {}};
}

std::vector<Row> DrawRows(const Options& options, int ranks) {
  std::mt19937 random(options.seed);
  const auto between = [&](double least, double most) {
    return least * std::pow(most / least, std::uniform_real_distribution()(random));
  };
  const auto [least, most] = std::minmax_element(options.sizes.begin(), options.sizes.end());
  std::vector<Row> rows;
  while (rows.size() < static_cast<size_t>(options.draws)) {
    const Series& series = options.series[random() % options.series.size()];
    const auto bytes =
        static_cast<size_t>(between(static_cast<double>(*least), static_cast<double>(*most)));
    // Half of the cases are lone calls. In a group, each call has the layout.
    const size_t drawn = random() % 2 == 0 ? 1 : static_cast<size_t>(between(1, options.group + 1));
    const size_t group = std::min(drawn, CountFor(series, bytes, ranks));
    const size_t part = bytes / group;
    const size_t count = CountFor(series, part < 16 ? part : part / 16 * 16, ranks);
    const size_t calls = std::min(group, CountFor(series, *most, ranks) / count);
    rows.push_back(RowFor(series, count * calls, static_cast<int>(calls), ranks));
  }
  std::stable_sort(rows.begin(), rows.end(), [](const Row& a, const Row& b) {
    return std::tie(a.series.type, a.series.data, a.series.op) <
           std::tie(b.series.type, b.series.data, b.series.op);
  });
  return rows;
}

}  // namespace truesum::bench
