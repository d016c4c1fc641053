# How ranks on different nodes find each other, and the TCP connections between them.

load("//plugin:folder.bzl", "folder_library")

folder_library(
    name = "bootstrap",
    deps = ["//plugin/base"],
)
