#include "plugin/base/norm.h"

#include <cmath>

#include "kernels/machine/default_rounding.h"

namespace truesum {

Status ReadNorm(const truesum_norm* asked, Type type, Norm* norm) {
  if (asked == nullptr) return InvalidArgument("norm is null");
  if (asked->size < sizeof *asked)
    return InvalidArgument("norm->size is {}: set it to sizeof(truesum_norm)", asked->size);
  if (InfoOf(type).element_bytes != sizeof(uint16_t))
    return Unsupported("the norm takes bf16 and fp16, not {}", Name(type));
  if (asked->columns == 0) return InvalidArgument("norm->columns is 0");
  if (asked->columns > kMaxNormColumns)
    return Unsupported("norm->columns is {}, and the limit is {}", asked->columns, kMaxNormColumns);
  if (!std::isfinite(asked->epsilon) || asked->epsilon < 0)
    return InvalidArgument("norm->epsilon is {}, and must be finite and not negative",
                           asked->epsilon);
  *norm = {static_cast<const char*>(asked->weight), static_cast<const char*>(asked->residual),
           static_cast<char*>(asked->new_residual), 0, asked->epsilon};
  WithDefaultRounding([&] { norm->SetColumns(static_cast<int>(asked->columns)); });
  return {};
}

Status CheckNormTensors(const Norm& norm, const void* input, size_t input_bytes, const void* output,
                        size_t output_bytes) {
  struct Tensor {
    const char* name;
    const void* address;
    size_t bytes;

    uintptr_t begin() const { return reinterpret_cast<uintptr_t>(address); }
  };
  const Tensor weight = {"norm->weight", norm.weight, norm.columns * sizeof(uint16_t)};
  const Tensor residual = {"norm->residual", norm.residual, output_bytes};
  const Tensor new_residual = {"norm->new_residual", norm.new_residual, output_bytes};
  if (norm.weight == nullptr) return InvalidArgument("norm->weight is null");
  for (const Tensor& tensor : {weight, residual, new_residual}) {
    if (tensor.begin() % sizeof(uint16_t) != 0)
      return InvalidArgument("{} is not aligned to 2 bytes", tensor.name);
  }
  const auto apart = [](const Tensor& a, const Tensor& b) -> Status {
    const bool overlap = a.begin() < b.begin() + b.bytes && b.begin() < a.begin() + a.bytes;
    if (!overlap || a.address == nullptr || b.address == nullptr) return {};
    return InvalidArgument("{} overlaps {}", a.name, b.name);
  };
  for (const Tensor& tensor : {weight, residual, new_residual})
    TRUESUM_TRY(apart(tensor, {"the output", output, output_bytes}));
  TRUESUM_TRY(apart(new_residual, weight));
  TRUESUM_TRY(apart(new_residual, {"the input", input, input_bytes}));
  return norm.new_residual == norm.residual ? Status{} : apart(new_residual, residual);
}

}  // namespace truesum
