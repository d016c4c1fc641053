load("@rules_cc//cc:defs.bzl", "cc_binary")
load("@truesum//third_party/cuda:defs.bzl", "cuda_library")

exports_files(glob(["*.py"]))

cc_binary(
    name = "c_api",
    srcs = ["c_api.c"],
    linkopts = ["-pthread"],
    deps = ["@truesum"],
)

cuda_library(
    name = "histogram_kernel",
    srcs = ["histogram.cu"],
    deps = ["@truesum//:atomic_add"],
)

cc_binary(
    name = "histogram",
    deps = [":histogram_kernel"],
)

# One program twice. Only the dependency on NCCL differs.
[cc_binary(
    name = name,
    srcs = ["plain_nccl.cc"],
    deps = [
        nccl,
        "@truesum//third_party/cuda:runtime",
    ],
) for name, nccl in [
    ("nccl_alone", "@truesum//third_party/nccl:library"),
    ("nccl_with_truesum", "@truesum//:nccl"),
]]
