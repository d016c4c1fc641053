# The linear layer.

load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//plugin/ops:__pkg__"])

cc_library(
    name = "job",
    hdrs = [
        "finish.h",
        "job.h",
    ],
    deps = ["//kernels/arithmetic"],
)

cc_library(
    name = "host",
    srcs = ["host.cc"],
    hdrs = ["host.h"],
    copts = [
        "-O3",
        "-ffp-contract=off",
    ],
    deps = [
        ":job",
        "//kernels/machine:default_rounding",
    ],
)
