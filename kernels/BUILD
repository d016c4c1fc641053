# The labels that code outside this folder uses. docs/kernels.md describes the folders below.

load("@rules_cc//cc:defs.bzl", "cc_library")
load("//third_party/cuda:flags.bzl", "bool_flag")

package(default_visibility = [
    "//plugin:__subpackages__",
    "//tests:__subpackages__",
])

exports_files(
    ["truesum/atomic_add.h"],
    visibility = ["//:__subpackages__"],
)

cc_library(
    name = "atomic_add",
    hdrs = ["truesum/atomic_add.h"],
    includes = ["."],
    visibility = ["//:__subpackages__"],
)

cc_library(
    name = "ordering",
    hdrs = ["truesum/ordering.h"],
    visibility = ["//:__subpackages__"],
    deps = [":atomic_add"],
)

# This has no effect. It is accepted so that the builds that set it keep working.
bool_flag(
    name = "general_gpu_kernels",
    build_setting_default = True,
    visibility = ["//visibility:public"],
)

[alias(
    name = name,
    actual = "//kernels/launch:" + name,
) for name in ("job", "cuda", "host")]
