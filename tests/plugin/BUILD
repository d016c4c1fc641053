# Tests of the plugin's parts that need no ranks. tests/api and tests/nccl test the rest from outside.

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_test")

cc_binary(
    name = "libfake_nvml.so",
    testonly = True,
    srcs = ["device/fake_nvml.cc"],
    linkshared = True,
)

cc_test(
    name = "parts_test",
    size = "small",
    srcs = glob(["*/*_test.cc"]),
    data = [":libfake_nvml.so"],
    tags = ["sanitize"],
    deps = [
        "//plugin/base",
        "//plugin/device",
        "//plugin/nccl/library",
        "//plugin/plan",
        "//plugin/report",
        "//tests/support:data",
        "//third_party:gtest_main",
    ],
)
