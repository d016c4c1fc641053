# The benchmark of //command as an MPI program. The scripts here make the manual's tables.

load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tools/packaging:runtime.bzl", "RPATH")

# With the NCCL that the build selects.
cc_binary(
    name = "truesum_bench",
    linkopts = RPATH,
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//command:mpi_main",
        "//third_party/nccl:library",
    ],
)

# For the host, or for an NCCL that it finds when it runs.
cc_binary(
    name = "truesum_bench_without_nccl",
    linkopts = RPATH,
    deps = ["//command:mpi_main"],
)

cc_binary(
    name = "coder",
    testonly = True,
    srcs = ["coder.cc"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//tests/kernels:leader",
        "//third_party:fmt",
    ],
)

filegroup(
    name = "training",
    srcs = [
        "llama.py",
        "training.py",
    ],
    visibility = ["//tests:__subpackages__"],
)
