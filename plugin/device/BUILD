# Memory and streams, on a GPU and on the host.

load("//plugin:folder.bzl", "folder_library")

folder_library(
    name = "device",
    visibility = [
        "//plugin/team:__pkg__",
        "//tests/plugin:__pkg__",
    ],
    deps = [
        "//kernels:cuda",
        "//kernels:host",
        "//plugin/plan",
        "//plugin/report",
        "//third_party/cuda:headers",
    ],
)
