# Tests of the kernels without the plugin. The folders mirror those of //kernels.

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//third_party/cuda:defs.bzl", "cuda_library")

package(default_testonly = True)

cc_library(
    name = "device_test",
    hdrs = ["device_test.h"],
    deps = [
        "//kernels:cuda",
        "//kernels:host",
        "//tests/support:data",
        "//tests/support:on_both",
        "//tests/support:same_bits",
        "//third_party:gtest_main",
    ],
)

LEADER_CODE = [
    "//kernels/launch:instantiate",
    "//kernels/network",
]

cuda_library(
    name = "scatter",
    srcs = ["truesum/scatter.cu"],
    hdrs = ["truesum/scatter.h"],
    newest_features = 90,
    deps = [
        "//:atomic_add",
        "//tests/support:gpu",
    ],
)

cuda_library(
    name = "leader_cuda",
    srcs = [
        "network/leader.h",
        "network/make_rows.cu",
    ],
    newest_features = 90,
    deps = LEADER_CODE,
)

genrule(
    name = "make_rows_copy",
    srcs = ["network/make_rows.cu"],
    outs = ["make_rows_host.cc"],
    cmd = "cp $< $@",
)

cc_library(
    name = "leader",
    srcs = [
        "make_rows_host.cc",
        "network/leader.cc",
    ],
    hdrs = ["network/leader.h"],
    copts = [
        "-ffp-contract=off",
        "-fno-strict-aliasing",
    ],
    visibility = ["//tools/benchmark:__pkg__"],
    deps = LEADER_CODE + [
        ":leader_cuda",
        "//kernels:cuda",
        "//kernels:host",
        "//tests/support:buffer",
    ],
)

cc_binary(
    name = "kernel_cases",
    srcs = [
        "arithmetic/sums_test.cc",
        "arithmetic/types_test.cc",
        "local/local_test.cc",
        "network/code_test.cc",
        "protocol/job_test.cc",
        "protocol/several_test.cc",
        "truesum/atomic_add_test.cc",
    ],
    copts = [
        "-ffp-contract=off",
        "-fno-strict-aliasing",
    ],
    deps = [
        ":device_test",
        ":leader",
        ":scatter",
        "//kernels/arithmetic",
        "//tests/support:float_environment",
        "//tests/support:typed_data",
    ],
)

sh_test(
    name = "kernels_test",
    size = "medium",
    srcs = [":kernel_cases"],
    tags = ["sanitize"],
)

cuda_library(
    name = "neighbour",
    srcs = ["algorithms/neighbour.cu"],
    hdrs = ["algorithms/neighbour.h"],
    newest_features = 90,
    deps = ["//tests/support:buffer"],
)

# These are a program of their own, because their kernels wait for each other. A tool that runs one
# kernel at a time, as compute-sanitizer may, would hang them.
cc_binary(
    name = "algorithm_cases",
    srcs = [
        "algorithms/algorithms_test.cc",
        "algorithms/neighbour_test.cc",
        "algorithms/ranks.cc",
        "algorithms/ranks.h",
        "algorithms/variants_test.cc",
    ],
    deps = [
        ":device_test",
        ":neighbour",
        "//tests/support:typed_call",
        "@nccl_archive//:nccl_headers",
    ],
)

sh_test(
    name = "algorithms_test",
    size = "medium",
    srcs = [":algorithm_cases"],
    tags = ["sanitize"],
)

filegroup(
    name = "gpu_files",
    srcs = [
        "gpu_suites.sh",
        ":algorithm_cases",
        ":kernel_cases",
    ],
    visibility = ["//tests/gpu:__pkg__"],
)
