# The order-free accumulators and norms.

load("@rules_cc//cc:defs.bzl", "cc_library")
load("//third_party/cuda:defs.bzl", "cuda_library")

package(default_visibility = ["//plugin/ops:__pkg__"])

cc_library(
    name = "arithmetic",
    hdrs = [
        "bins.h",
        "jobs.h",
        "magnitude.h",
        "power_sum.h",
        "steps.h",
    ],
    deps = ["//kernels/arithmetic"],
)

cuda_library(
    name = "cuda",
    srcs = [
        "accumulators.cu",
        "batch.cuh",
        "power_sum.cu",
    ],
    hdrs = ["cuda.h"],
    newest_features = 80,
    deps = [
        ":arithmetic",
        "//kernels/ops:cuda",
    ],
)

cc_library(
    name = "host",
    srcs = ["host.cc"],
    hdrs = ["host.h"],
    deps = [
        ":arithmetic",
        "//kernels/machine:default_rounding",
    ],
)
