# The labels that code outside this folder uses. docs/kernels.md describes the folders below.

load("@rules_cc//cc:defs.bzl", "cc_library")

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

[alias(
    name = name,
    actual = "//kernels/launch:" + name,
) for name in ("job", "cuda", "host")]
