# How ranks on different nodes find each other, and the TCP connections between them.

load("//plugin:folder.bzl", "folder_library")

folder_library(
    name = "bootstrap",
    visibility = [
        "//plugin/nccl:__subpackages__",
        "//plugin/team:__pkg__",
        "//tests/plugin:__subpackages__",
    ],
    deps = ["//plugin/base"],
)
