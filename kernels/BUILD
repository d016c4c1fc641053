load("@rules_cc//cc:defs.bzl", "cc_library")
load("//third_party/cuda:defs.bzl", "cuda_library")

package(default_visibility = [
    "//plugin:__pkg__",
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
    name = "job",
    srcs = [
        "job.cc",
        "scratch.cc",
    ],
    hdrs = [
        "bf16.h",
        "job.h",
        "local_job.h",
        "portable.h",
        "scratch.h",
    ],
    deps = [":atomic_add"],
)

cc_library(
    name = "arithmetic",
    hdrs = [
        "exact_sum.h",
        "machine.h",
        "wide_sum.h",
    ],
    textual_hdrs = [
        "fast_sum_cuda.h",
        "fast_sum_host.h",
        "machine_cuda.h",
        "machine_host.h",
        "spans_host.h",
    ],
    deps = [":job"],
)

cc_library(
    name = "algorithms",
    hdrs = [
        "direct.h",
        "direct_atomic.h",
        "dispatch.h",
        "local_sum.h",
        "mailbox.h",
        "one_shot.h",
        "pipeline.h",
        "pipeline_seeded.h",
        "pipeline_stages.h",
        "slice.h",
        "sync.h",
        "tally.h",
        "tile.h",
        "two_shot.h",
    ],
    deps = [":arithmetic"],
)

cc_library(
    name = "host",
    srcs = ["run_host.cc"],
    hdrs = ["run_host.h"],
    # The slow path reads vectors as elements.
    copts = ["-fno-strict-aliasing"],
    deps = [":algorithms"],
)

cuda_library(
    name = "cuda",
    srcs = ["run_cuda.cu"],
    hdrs = ["run_cuda.h"],
    deps = [":algorithms"],
)
