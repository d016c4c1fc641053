# Tests of the plugin's parts that need no ranks. tests/api and tests/nccl test the rest from outside.

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

cc_library(
    name = "fake_nvml_answers",
    testonly = True,
    hdrs = ["device/fake_nvml.h"],
    deps = ["@nccl_archive//:nvml_declarations"],
)

cc_binary(
    name = "libfake_nvml.so",
    testonly = True,
    srcs = ["device/fake_nvml.cc"],
    linkshared = True,
    deps = [":fake_nvml_answers"],
)

cc_test(
    name = "parts_test",
    size = "small",
    srcs = glob(["*/*_test.cc"]) + ["bootstrap/ranks.h"],
    data = [":libfake_nvml.so"],
    tags = ["sanitize"],
    deps = [
        ":fake_nvml_answers",
        "//plugin/base",
        "//plugin/bootstrap",
        "//plugin/device",
        "//plugin/nccl/calls",
        "//plugin/plan",
        "//plugin/report",
        "//plugin/team",
        "//tests/support:data",
        "//third_party:gtest_main",
    ],
)

cc_test(
    name = "bootstrap_scale_test",
    size = "small",
    srcs = [
        "bootstrap/ranks.h",
        "bootstrap/scale.cc",
    ],
    deps = [
        "//plugin/bootstrap",
        "//tests/support:processes",
        "//third_party:gtest_main",
    ],
)
