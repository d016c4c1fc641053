load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//kernels/algorithms:__pkg__",
    "//kernels/group:__pkg__",
    "//kernels/launch:__pkg__",
    "//kernels/local:__pkg__",
    "//kernels/network:__pkg__",
    "//tests/kernels:__subpackages__",
])

cc_library(
    name = "job",
    srcs = glob(["*.cc"]),
    hdrs = [
        "job.h",
        "scratch.h",
        "shape.h",
        "variants.h",
    ],
    deps = [
        "//kernels/machine:portable",
        "//kernels/norm:job",
        "//kernels/sum:description",
    ],
)

cc_library(
    name = "protocol",
    hdrs = glob(["*.h"]),
    deps = [
        "//kernels/norm",
        "//kernels/sum",
    ],
)
