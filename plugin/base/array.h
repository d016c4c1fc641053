// An array that a caller passes, and the checks of its address that both libraries make.

#ifndef TRUESUM_PLUGIN_BASE_ARRAY_H_
#define TRUESUM_PLUGIN_BASE_ARRAY_H_

#include "plugin/base/status.h"

namespace truesum {

struct Array {
  const char* name;
  const void* address;
  size_t rows;
  size_t columns;
  size_t element_bytes;
  bool written;

  size_t bytes() const { return rows * columns * element_bytes; }
};

// Refuses an array that is missing or misaligned, unless it is empty.
Status CheckAddress(const Array& array);

// Refuses two arrays that overlap.
Status CheckApart(const Array& a, const Array& b);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BASE_ARRAY_H_
