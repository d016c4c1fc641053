# Memory and streams, on a GPU and on the host.

load("@rules_cc//cc:defs.bzl", "cc_library")
load("//plugin:folder.bzl", "folder_library")

folder_library(
    name = "device",
    visibility = [
        "//plugin/team:__pkg__",
        "//tests/plugin:__pkg__",
    ],
    deps = [
        "//kernels:cuda",
        "//kernels:host",
        "//plugin/plan",
        "//plugin/report",
        "//third_party/cuda:headers",
    ],
)

# The operators use this header without the rest of the folder.
cc_library(
    name = "temporary",
    hdrs = ["temporary.h"],
    visibility = ["//plugin/ops:__pkg__"],
    deps = ["//third_party/cuda:headers"],
)
