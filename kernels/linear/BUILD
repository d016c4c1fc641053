# The linear layer. docs/linear.md describes its kernels.

load("@rules_cc//cc:defs.bzl", "cc_library")
load("//third_party/cuda:defs.bzl", "cuda_library")

package(default_visibility = [
    "//plugin/ops:__pkg__",
    "//tests/ops:__pkg__",
])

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
        "//kernels/machine:wide_vectors",
    ],
)

cc_library(
    name = "plan",
    srcs = ["plan.cc"],
    hdrs = [
        "plan.h",
        "tiling.h",
    ],
    deps = [":job"],
)

cuda_library(
    name = "shared",
    hdrs = [
        "atoms.cuh",
        "kernels.h",
        "segment_sum.cuh",
    ],
    deps = [
        ":plan",
        "//third_party:cutlass",
    ],
)

cuda_library(
    name = "warp_kernels",
    srcs = ["warp_product.cu"],
    newest_features = 80,
    deps = [":shared"],
)

cuda_library(
    name = "hopper_kernels",
    srcs = [
        "hopper_bf16.cu",
        "hopper_fp16.cu",
        "hopper_pipeline.cuh",
        "hopper_product.cuh",
        "hopper_store.cuh",
    ],
    only_arch = "90a",
    deps = [":shared"],
)

cc_library(
    name = "cuda",
    srcs = ["launch.cc"],
    hdrs = ["launch.h"],
    deps = [
        ":hopper_kernels",
        ":warp_kernels",
        "//kernels/machine:launch",
    ],
)
