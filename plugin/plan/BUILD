# Calls, the support table and the planner.

load("//plugin:folder.bzl", "folder_library")

folder_library(
    name = "plan",
    visibility = [
        "//plugin:__pkg__",
        "//plugin/device:__pkg__",
        "//plugin/nccl:__subpackages__",
        "//plugin/peer:__pkg__",
        "//plugin/report:__pkg__",
        "//plugin/team:__pkg__",
        "//tests/plugin:__subpackages__",
    ],
    deps = [
        "//kernels:job",
        "//plugin/base",
    ],
)
