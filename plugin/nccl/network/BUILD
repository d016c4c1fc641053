# The route between nodes.

load("//plugin:folder.bzl", "folder_library")

folder_library(
    name = "network",
    visibility = ["//plugin/nccl/comm:__pkg__"],
    deps = [
        "//plugin/nccl/library",
        "//plugin/peer",
    ],
)
