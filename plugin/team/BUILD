# Membership, failure, and the sockets between the ranks of a node.

load("//plugin:folder.bzl", "folder_library")

folder_library(
    name = "team",
    visibility = [
        "//plugin/nccl/network:__pkg__",
        "//plugin/peer:__pkg__",
        "//tests/plugin:__pkg__",
    ],
    deps = [
        "//plugin/bootstrap",
        "//plugin/device",
        "//plugin/plan",
        "//plugin/report",
    ],
)
