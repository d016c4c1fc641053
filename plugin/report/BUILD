# The counters and the summary.

load("//plugin:folder.bzl", "folder_library")

folder_library(
    name = "report",
    visibility = [
        "//plugin:__pkg__",
        "//plugin/device:__pkg__",
        "//plugin/nccl:__subpackages__",
        "//plugin/peer:__pkg__",
        "//plugin/team:__pkg__",
        "//tests/plugin:__subpackages__",
    ],
    deps = ["//plugin/plan"],
)
