#include "plugin/base/array.h"

namespace truesum {
namespace {

uintptr_t AddressOf(const Array& array) { return reinterpret_cast<uintptr_t>(array.address); }

}  // namespace

Status CheckAddress(const Array& array) {
  if (array.bytes() == 0) return {};
  if (array.address == nullptr) return InvalidArgument("{} is NULL", array.name);
  if (AddressOf(array) % array.element_bytes != 0)
    return InvalidArgument("{} is not aligned to {} bytes", array.name, array.element_bytes);
  return {};
}

Status CheckApart(const Array& a, const Array& b) {
  const bool overlap = a.bytes() != 0 && b.bytes() != 0 &&
                       AddressOf(a) < AddressOf(b) + b.bytes() &&
                       AddressOf(b) < AddressOf(a) + a.bytes();
  return overlap ? InvalidArgument("{} overlaps {}", a.name, b.name) : Status{};
}

}  // namespace truesum
