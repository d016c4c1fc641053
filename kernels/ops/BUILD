# Sort, top-k and index_add.

load("@rules_cc//cc:defs.bzl", "cc_library")
load("//third_party/cuda:defs.bzl", "cuda_library")

package(default_visibility = [
    "//kernels/accumulate:__pkg__",
    "//plugin/ops:__pkg__",
])

cc_library(
    name = "jobs",
    hdrs = ["jobs.h"],
    deps = [
        "//kernels:ordering",
        "//kernels/arithmetic",
    ],
)

cuda_library(
    name = "cuda",
    srcs = [
        "bad_index.cuh",
        "counting_sort.cuh",
        "grouping.cuh",
        "index_add.cu",
        "interleaving.cuh",
        "limb_sums.cuh",
        "pieces.cuh",
        "radix_sort.cuh",
        "segment_sums.cuh",
        "selection.cuh",
        "selector.cuh",
        "short_sort.cuh",
        "sort.cu",
        "span.h",
        "top_k.cuh",
    ],
    hdrs = ["queue.h"],
    newest_features = 90,
    deps = [":jobs"],
)

cc_library(
    name = "host",
    srcs = [
        "double_sum.h",
        "host_index_add.cc",
        "host_radix.h",
        "host_sort.cc",
    ],
    hdrs = ["host.h"],
    # Without traps, the compiler can turn the branches of fp16's conversions into vector code.
    copts = [
        "-O3",
        "-fno-trapping-math",
    ],
    deps = [
        ":jobs",
        "//kernels/machine:default_rounding",
        "//kernels/machine:wide_vectors",
    ],
)
