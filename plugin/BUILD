# The C API.

load("@rules_cc//cc:defs.bzl", "cc_library")

exports_files(
    ["truesum.h"],
    visibility = ["//:__subpackages__"],
)

# The link fails unless this version is that of nccl/library/first_glibc.h.
genrule(
    name = "exports",
    srcs = ["exports.map.in"],
    outs = ["exports.map"],
    cmd = "sed s/@FIRST_GLIBC@/GLIBC_" + select({
        "@platforms//cpu:aarch64": "2.17",
        "//conditions:default": "2.2.5",
    }) + "/ $< > $@",
    visibility = ["//:__pkg__"],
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
