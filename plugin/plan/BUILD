# Calls, the support table and the planner.

load("//plugin:folder.bzl", "folder_library")

folder_library(
    name = "plan",
    deps = [
        "//kernels:job",
        "//plugin/base",
    ],
)
