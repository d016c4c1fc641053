load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//kernels:__subpackages__"])

cc_library(
    name = "description",
    hdrs = ["sum.h"],
    deps = ["//kernels/arithmetic:types"],
)

cc_library(
    name = "sum",
    hdrs = glob(["*.h"]),
    deps = ["//kernels/arithmetic"],
)
