# What tests and tools share. Nothing here uses the product's code.

load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "oracle",
    srcs = [
        "oracle.cc",
        "rational.cc",
    ],
    hdrs = [
        "oracle.h",
        "rational.h",
    ],
    deps = ["//third_party:mpfr"],
)

cc_library(
    name = "data",
    srcs = ["data.cc"],
    hdrs = ["data.h"],
    deps = [":oracle"],
)

cc_library(
    name = "typed_data",
    srcs = ["typed_data.cc"],
    hdrs = ["typed_data.h"],
    deps = [":data"],
)

cc_library(
    name = "typed_call",
    testonly = True,
    srcs = ["typed_call.cc"],
    hdrs = ["typed_call.h"],
    deps = [
        ":buffer",
        ":typed_data",
        "//third_party:fmt",
        "//third_party:gtest",
    ],
)

cc_library(
    name = "gpu",
    srcs = ["gpu.cc"],
    hdrs = ["gpu.h"],
    deps = ["//third_party/cuda:runtime"],
)

cc_library(
    name = "buffer",
    srcs = ["buffer.cc"],
    hdrs = ["buffer.h"],
    deps = [
        ":gpu",
        ":oracle",
    ],
)

cc_library(
    name = "on_both",
    testonly = True,
    hdrs = ["on_both.h"],
    deps = [
        ":buffer",
        "//third_party:gtest",
    ],
)

cc_library(
    name = "float_environment",
    hdrs = ["float_environment.h"],
)

cc_library(
    name = "same_bits",
    testonly = True,
    srcs = ["same_bits.cc"],
    hdrs = ["same_bits.h"],
    deps = [
        ":oracle",
        "//third_party:fmt",
        "//third_party:gtest",
    ],
)

cc_library(
    name = "norm_case",
    testonly = True,
    srcs = ["norm_case.cc"],
    hdrs = ["norm_case.h"],
    copts = ["-ffp-contract=off"],
    deps = [
        ":buffer",
        ":same_bits",
        ":typed_data",
        "//plugin:header",
    ],
)

cc_library(
    name = "mpi_main",
    testonly = True,
    srcs = ["mpi_main.cc"],
    hdrs = ["mpi_main.h"],
    deps = [
        "//third_party:gtest",
        "//third_party:mpi",
    ],
)

cc_library(
    name = "processes",
    testonly = True,
    srcs = ["processes.cc"],
    hdrs = ["processes.h"],
    deps = ["//third_party:gtest"],
)

cc_test(
    name = "oracle_test",
    size = "small",
    srcs = ["oracle_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":data",
        ":oracle",
        ":typed_data",
        "//third_party:gtest_main",
    ],
)

cc_library(
    name = "ballast",
    hdrs = ["ballast.h"],
    deps = [":gpu"],
)
