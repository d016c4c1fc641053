# Membership, failure, and the sockets between the ranks of a node.

load("//plugin:folder.bzl", "folder_library")

folder_library(
    name = "team",
    deps = [
        "//plugin/bootstrap",
        "//plugin/device",
        "//plugin/plan",
        "//plugin/report",
    ],
)
