load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//kernels/launch:__pkg__",
])

cc_library(
    name = "job",
    hdrs = ["local_job.h"],
    deps = ["//kernels/sum:description"],
)

cc_library(
    name = "local",
    hdrs = ["local.h"],
    deps = [
        ":job",
        "//kernels/sum",
    ],
)
