# The counters and the summary.

load("//plugin:folder.bzl", "folder_library")

folder_library(
    name = "report",
    deps = ["//plugin/plan"],
)
