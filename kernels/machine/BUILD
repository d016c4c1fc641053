load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//kernels:__subpackages__",
    "//tests/kernels:__subpackages__",
])

cc_library(
    name = "portable",
    hdrs = ["portable.h"],
)

cc_library(
    name = "default_rounding",
    hdrs = ["default_rounding.h"],
)

cc_library(
    name = "wide_vectors",
    hdrs = ["wide_vectors.h"],
)

cc_library(
    name = "launch",
    hdrs = [
        "driver.h",
        "launch.h",
        "ptx_version.h",
    ],
)

cc_library(
    name = "machine",
    hdrs = [
        "lanes.h",
        "machine.h",
        "rounding.h",
        "warps.h",
    ],
    textual_hdrs = [
        "cuda.h",
        "host.h",
    ],
    deps = [":portable"],
)
