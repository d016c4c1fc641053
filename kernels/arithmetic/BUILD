load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//kernels/accumulate:__pkg__",
    "//kernels/linear:__pkg__",
    "//kernels/norm:__pkg__",
    "//kernels/ops:__pkg__",
    "//kernels/sum:__pkg__",
    "//tests/kernels:__subpackages__",
])

cc_library(
    name = "types",
    hdrs = ["types.h"],
)

cc_library(
    name = "arithmetic",
    hdrs = glob(["*.h"]),
    deps = [
        ":types",
        "//kernels:atomic_add",
        "//kernels/machine",
        "//kernels/machine:wide_vectors",
    ],
)
