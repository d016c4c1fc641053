load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//third_party/cuda:defs.bzl", "cuda_library")
load("//tools/packaging:runtime.bzl", "STATIC_RUNTIME_FEATURES", "STATIC_RUNTIME_LINKOPTS")

package(default_visibility = ["//tests:__subpackages__"])

# Finds libtruesum.so in the wheel's layout, or beside a program that was copied elsewhere.
RPATH = ["-Wl,-rpath,$$ORIGIN/../lib:$$ORIGIN"]

cc_library(
    name = "headers",
    hdrs = glob(["*.h"]),
)

cuda_library(
    name = "gpu",
    srcs = ["gpu.cu"],
    newest_features = 90,
    deps = [":headers"],
)

cc_library(
    name = "measurement",
    srcs = [
        "communicator.cc",
        "host_device.cc",
        "machine.cc",
        "measurement.cc",
        "pattern.cc",
        "sglang.cc",
        "sides.cc",
        "team.cc",
    ],
    deps = [
        ":gpu",
        "//:truesum",
        "@nccl_archive//:nccl_headers",
    ],
)

# Nothing in these files is timed, and their libraries are slow to optimise.
cc_library(
    name = "benchmark",
    srcs = [
        "benchmark.cc",
        "json.cc",
        "options.cc",
        "table.cc",
        "thresholds.cc",
    ],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        ":measurement",
        "//plugin/base:type_names",
        "//third_party:cli11",
        "//third_party:json",
    ],
)

cc_library(
    name = "mpi_main",
    srcs = ["mpi_main.cc"],
    copts = ["-O3"],
    deps = [
        ":benchmark",
        "//third_party:mpi",
    ],
)

# The benchmark, with the NCCL that the build selects.
cc_binary(
    name = "truesum_bench",
    linkopts = RPATH,
    deps = [
        ":mpi_main",
        "//third_party/nccl:library",
    ],
)

# The same, for the host or for an NCCL that it finds when it runs.
cc_binary(
    name = "truesum_bench_without_nccl",
    linkopts = RPATH,
    deps = [":mpi_main"],
)

# The same without MPI, for the `truesum` command.
cc_binary(
    name = "truesum_rank",
    srcs = ["rank_main.cc"],
    features = STATIC_RUNTIME_FEATURES,
    linkopts = RPATH + STATIC_RUNTIME_LINKOPTS,
    deps = [":benchmark"],
)
