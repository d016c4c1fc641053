# The C API of the operators.

load("//plugin:folder.bzl", "folder_library")

exports_files(
    ["exports.map"],
    visibility = ["//:__pkg__"],
)

folder_library(
    name = "ops",
    visibility = ["//:__pkg__"],
    deps = [
        "//kernels/accumulate:cuda",
        "//kernels/accumulate:host",
        "//kernels/linear:cuda",
        "//kernels/linear:host",
        "//kernels/norm:cuda",
        "//kernels/norm:host",
        "//kernels/ops:cuda",
        "//kernels/ops:host",
        "//plugin:ops_header",
        "//plugin/base",
        "//plugin/device:temporary",
    ],
    alwayslink = True,
)
