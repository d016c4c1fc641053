# The routes inside a node.

load("//plugin:folder.bzl", "folder_library")

folder_library(
    name = "peer",
    deps = ["//plugin/team"],
)
