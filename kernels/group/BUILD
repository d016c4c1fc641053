load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//kernels/launch:__pkg__"])

cc_library(
    name = "job",
    hdrs = ["group_job.h"],
    deps = ["//kernels/protocol:job"],
)

cc_library(
    name = "group",
    hdrs = [
        "group_shots.h",
        "place.h",
        "round.h",
    ],
    deps = [
        ":job",
        "//kernels/protocol",
    ],
)
