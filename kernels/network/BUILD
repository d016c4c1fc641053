load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//kernels/launch:__pkg__",
    "//tests/kernels:__pkg__",
])

cc_library(
    name = "job",
    hdrs = [
        "code.h",
        "network_job.h",
    ],
    deps = ["//kernels/protocol:job"],
)

cc_library(
    name = "network",
    hdrs = glob(["*.h"]),
    deps = [
        ":job",
        "//kernels/protocol",
    ],
)
