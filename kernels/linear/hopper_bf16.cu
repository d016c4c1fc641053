#include "kernels/linear/hopper_product.cuh"

template const void* truesum::ops::linear::HopperKernel<truesum::Type::kBf16>(bool, int);
