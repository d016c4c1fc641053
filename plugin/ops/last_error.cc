#include "plugin/base/last_error.h"

#include "plugin/truesum_ops.h"

const char* truesum_ops_last_error() { return truesum::last_error; }
