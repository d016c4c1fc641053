# The C API.

load("@rules_cc//cc:defs.bzl", "cc_library")

exports_files(
    [
        "exports.map",
        "truesum.h",
    ],
    visibility = ["//:__subpackages__"],
)

cc_library(
    name = "header",
    hdrs = ["truesum.h"],
    includes = ["."],
    visibility = ["//:__subpackages__"],
)

cc_library(
    name = "ops_header",
    hdrs = ["truesum_ops.h"],
    visibility = ["//:__subpackages__"],
    deps = [":header"],
)

cc_library(
    name = "c_api",
    srcs = ["c_api.cc"],
    visibility = ["//:__pkg__"],
    deps = ["//plugin/peer"],
    alwayslink = True,
)
