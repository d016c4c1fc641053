# Tests of libtruesum_ops.so. run_torch.sh runs those of its PyTorch module.

load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//third_party/cuda:defs.bzl", "cuda_library")

package(default_testonly = True)

cuda_library(
    name = "users_kernel",
    srcs = ["users_kernel.cu"],
    hdrs = ["users_kernel.h"],
    newest_features = 75,
    deps = ["//:ordering"],
)

cc_binary(
    name = "ops_cases",
    srcs = [
        "accumulators_test.cc",
        "calls_test.cc",
        "fixture.h",
        "float_buffer.h",
        "index_add_test.cc",
        "layer.cc",
        "layer.h",
        "linear_kernels_test.cc",
        "linear_test.cc",
        "norm_test.cc",
        "order_oracle.cc",
        "order_oracle.h",
        "ordering_test.cc",
        "power_sum_test.cc",
        "sort_test.cc",
    ],
    deps = [
        ":users_kernel",
        "//:ops",
        "//kernels/linear:cuda",
        "//tests/support:float_environment",
        "//tests/support:norm_case",
        "//tests/support:on_both",
        "//tests/support:same_bits",
        "//tests/support:typed_data",
        "//third_party:gtest_main",
    ],
)

sh_test(
    name = "ops_test",
    size = "small",
    srcs = [":ops_cases"],
    tags = ["sanitize"],
)

filegroup(
    name = "gpu_files",
    srcs = [
        "gpu_suites.sh",
        "layers_test.py",
        "team_test.py",
        "torch_case.py",
        "torch_ranks.py",
        "torch_test.py",
        ":ops_cases",
        "//python:sources",
    ],
    visibility = ["//tests:__subpackages__"],
)
