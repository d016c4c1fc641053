# Tests of the C API. Each case is named Host... or Gpu..., and the latter skip without a GPU.

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//tests:mpi_test.bzl", "mpi_test")

package(default_testonly = True)

cc_library(
    name = "harness",
    srcs = [
        "job.cc",
        "member.cc",
        "rank.cc",
        "rendezvous.cc",
        "variant.cc",
    ],
    hdrs = [
        "job.h",
        "member.h",
        "rank.h",
        "rendezvous.h",
        "variant.h",
    ],
    linkstatic = True,
    deps = [
        "//:truesum",
        "//tests/support:buffer",
        "//tests/support:data",
        "//tests/support:same_bits",
        "//third_party:gtest",
    ],
)

# The cases that run whether ranks are processes or threads.
cc_library(
    name = "cases",
    srcs = [
        "arguments_test.cc",
        "failures_test.cc",
        "fixture.cc",
        "layers_test.cc",
        "routes_test.cc",
        "sums_test.cc",
        "teams_test.cc",
        "types_test.cc",
    ],
    hdrs = [
        "fixture.h",
        "typed.h",
    ],
    linkstatic = True,
    deps = [
        ":harness",
        "//tests/support:float_environment",
        "//tests/support:norm_case",
        "//tests/support:typed_call",
    ],
    alwayslink = True,
)

cc_binary(
    name = "mpi_cases",
    srcs = [
        "huge_test.cc",
        "mpi_ranks.cc",
        "streams_test.cc",
    ],
    deps = [
        ":cases",
        "//tests/support:mpi_main",
    ],
)

mpi_test(
    name = "api_test",
    args = ["--gtest_filter=-*/Huge.*"],
    binary = ":mpi_cases",
    ranks = [
        1,
        2,
        4,
        8,
    ],
)

mpi_test(
    name = "sanitized_api_test",
    args = ["--gtest_filter=-*/Huge.*"],
    binary = ":mpi_cases",
    ranks = [3],
    tags = ["sanitize"],
)

mpi_test(
    name = "short_api_test",
    args = ["--gtest_filter=*.MeanOfOnes*:*.HandlesAlignments*:*.RoundsOnce*:*.MatchesThe*/one_shot:*/Types.*/default:*/Layers.*/two_shot"],
    binary = ":mpi_cases",
    ranks = [
        6,
        7,
        16,
    ],
)

mpi_test(
    name = "huge_test",
    args = ["--gtest_filter=*/Huge.*"],
    binary = ":mpi_cases",
    ranks = [2],
)

# These two are programs and not cc_tests, as Bazel cannot put a test into the bundle.
cc_binary(
    name = "thread_cases",
    srcs = ["thread_ranks.cc"],
    deps = [
        ":cases",
        "//third_party:gtest_main",
    ],
)

cc_binary(
    name = "process_cases",
    srcs = [
        "processes_test.cc",
        "system_faults.cc",
        "system_faults.h",
    ],
    deps = [
        ":harness",
        "//tests/support:ballast",
        "//tests/support:processes",
        "//third_party:gtest_main",
    ],
)

sh_test(
    name = "threads_test",
    srcs = [":thread_cases"],
    tags = ["tsan"],
)

sh_test(
    name = "processes_test",
    srcs = [":process_cases"],
)

filegroup(
    name = "gpu_files",
    srcs = [
        "gpu_suites.sh",
        ":mpi_cases",
        ":process_cases",
        ":thread_cases",
    ],
    visibility = ["//tests/gpu:__pkg__"],
)
