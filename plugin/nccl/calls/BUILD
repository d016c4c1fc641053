# What truesum does for each of NCCL's functions.

load("//plugin:folder.bzl", "folder_library")

folder_library(
    name = "calls",
    visibility = [
        "//plugin/nccl/interpose:__pkg__",
        "//tests/plugin:__pkg__",
    ],
    deps = ["//plugin/nccl/comm"],
)
