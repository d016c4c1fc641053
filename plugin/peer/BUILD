# The routes inside a node.

load("//plugin:folder.bzl", "folder_library")

folder_library(
    name = "peer",
    visibility = [
        "//plugin:__pkg__",
        "//plugin/nccl/comm:__pkg__",
        "//plugin/nccl/network:__pkg__",
    ],
    deps = ["//plugin/team"],
)
