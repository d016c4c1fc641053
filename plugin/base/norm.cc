#include "plugin/base/norm.h"

#include <cmath>

#include "kernels/machine/default_rounding.h"
#include "plugin/base/array.h"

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
  const auto array = [](const char* name, const void* address, size_t bytes) {
    const size_t rows = address != nullptr ? 1 : 0;
    return Array{name, address, rows, bytes / sizeof(uint16_t), sizeof(uint16_t), false};
  };
  if (norm.weight == nullptr) return InvalidArgument("norm->weight is null");
  const Array weight = array("norm->weight", norm.weight, norm.columns * sizeof(uint16_t));
  const Array residual = array("norm->residual", norm.residual, output_bytes);
  const Array new_residual = array("norm->new_residual", norm.new_residual, output_bytes);
  for (const Array& tensor : {weight, residual, new_residual}) {
    TRUESUM_TRY(CheckAddress(tensor));
    TRUESUM_TRY(CheckApart(tensor, array("the output", output, output_bytes)));
  }
  TRUESUM_TRY(CheckApart(new_residual, weight));
  TRUESUM_TRY(CheckApart(new_residual, array("the input", input, input_bytes)));
  return norm.new_residual == norm.residual ? Status{} : CheckApart(new_residual, residual);
}

}  // namespace truesum
