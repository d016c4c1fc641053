# The residual addition and RMSNorm, for both libraries.

load("@rules_cc//cc:defs.bzl", "cc_library")
load("//third_party/cuda:defs.bzl", "cuda_library")

package(default_visibility = [
    "//kernels:__subpackages__",
    "//plugin/ops:__pkg__",
])

cc_library(
    name = "job",
    hdrs = ["norm_job.h"],
    deps = [
        "//kernels/arithmetic:types",
        "//kernels/machine:portable",
    ],
)

cc_library(
    name = "norm",
    hdrs = [
        "elementwise.h",
        "row_norm.h",
        "separate_norm.h",
    ],
    deps = [
        ":job",
        "//kernels/sum",
    ],
)

cuda_library(
    name = "cuda",
    srcs = ["norm_cuda.cu"],
    hdrs = ["norm_cuda.h"],
    newest_features = 90,
    deps = [
        ":norm",
        "//kernels/machine:launch",
    ],
)

cc_library(
    name = "host",
    srcs = ["norm_host.cc"],
    hdrs = ["norm_host.h"],
    copts = [
        "-ffp-contract=off",
        "-fno-strict-aliasing",
    ],
    deps = [
        ":norm",
        "//kernels/machine:default_rounding",
    ],
)
