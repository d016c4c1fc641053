// What the benchmark measures, and what comes of it.

#ifndef TRUESUM_COMMAND_CASES_CASE_H_
#define TRUESUM_COMMAND_CASES_CASE_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace truesum::bench {

// A mistake in the command line, which every rank therefore sees.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The first three have the values of truesum.h. A reduce goes to rank 0.
enum class Collective { kAllReduce, kReduceScatter, kReduce };
enum class Op { kSum, kAvg, kScaled };
enum class Type { kBf16, kFp16, kFp32, kFp8E4m3, kFp8E5m2 };
enum class Data { kNormal, kGradient, kSlowPath, kCancellation };
enum class Layout { kAligned, kMisaligned, kStaggered, kOdd, kInPlace };

// An enum's names on the command line and in the output, in the order of its values.
inline std::vector<std::string> Names(Collective) {
  return {"all_reduce", "reduce_scatter", "reduce"};
}
inline std::vector<std::string> Names(Op) { return {"sum", "avg", "scaled"}; }
inline std::vector<std::string> Names(Type) {
  return {"bfloat16", "half", "float", "f8e4m3", "f8e5m2"};
}
inline std::vector<std::string> Names(Data) {
  return {"normal", "gradient", "slow_path", "cancellation"};
}
inline std::vector<std::string> Names(Layout) {
  return {"aligned", "misaligned", "staggered", "odd", "in_place"};
}

template <typename Enum>
std::string Name(Enum value) {
  return Names(value)[static_cast<size_t>(value)];
}

// What the rows of one table have in common.
struct Series {
  Collective collective = Collective::kAllReduce;
  Op op = Op::kSum;
  Data data = Data::kNormal;
  Layout layout = Layout::kAligned;
  Type type = Type::kBf16;

  // Whether every side can run it.
  bool plain() const {
    return type == Type::kBf16 && op != Op::kScaled && collective != Collective::kReduce;
  }
};

inline constexpr float kNormEpsilon = 1e-6F;

struct Call {
  Collective collective;
  Op op;
  const void* send;
  void* recv;
  size_t count;  // Of `recv`.
  size_t send_count;
  Type type = Type::kBf16;
  uint32_t scalar = 0;  // Of a scaled sum, the same on all ranks.
  int addends = 1;
  int norm_columns = 0;  // If this is not 0, the residual is added to in place.
  int group = 1;         // The call is made in so many parts, as one of NCCL's groups.
  const void* weight = nullptr;
  void* residual = nullptr;
  size_t own_first = 0;  // Where the addends of this rank's output begin in the input.
};

// Calls work(part) for each call of the group, which has a stretch of the input to itself.
template <typename Work>
void ForEachPart(const Call& call, size_t element_bytes, Work work) {
  const size_t longest = (call.count + call.group - 1) / call.group;
  const size_t slices = call.send_count / call.count;
  const char* send = static_cast<const char*>(call.send);
  const bool in_place = call.recv == send + call.own_first * element_bytes;
  for (size_t first = 0; first < call.count; first += longest) {
    Call part = call;
    part.count = std::min(longest, call.count - first);
    part.own_first = first * slices + call.own_first / call.count * part.count;
    part.send = send + first * slices * element_bytes;
    part.recv = in_place ? const_cast<char*>(send) + part.own_first * element_bytes
                         : static_cast<char*>(call.recv) + first * element_bytes;
    work(part);
  }
}

// Totals over output elements, against the exact results.
struct Errors {
  uint64_t elements = 0;
  uint64_t misrounded = 0;
  double squared_error = 0;
  double squared_exact = 0;

  Errors& operator+=(const Errors& other) {
    elements += other.elements;
    misrounded += other.misrounded;
    squared_error += other.squared_error;
    squared_exact += other.squared_exact;
    return *this;
  }

  double MisroundedShare() const {
    return static_cast<double>(misrounded) / static_cast<double>(elements);
  }

  double RmsRelative() const {
    return squared_error == 0 ? 0 : std::sqrt(squared_error / squared_exact);
  }
};

// One side at one size. Times are per call, on the slowest rank.
struct Result {
  std::string side;
  std::string algorithm;  // Empty unless the side is truesum's.
  int iterations = 0;
  std::optional<double> graph_us;
  std::optional<double> eager_us;
  std::optional<double> host_us;
  std::optional<Errors> errors;  // Over all ranks; the worse of the eager and the graph run.
  bool specialised = false;      // Whether this rank's kernel was.
};

struct Row {
  Series series;
  size_t bytes = 0;  // Of each rank's input.
  size_t count = 0;
  int group = 1;
  std::vector<Result> results;  // By side.
};

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_CASES_CASE_H_
