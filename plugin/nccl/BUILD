load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//tests:__subpackages__"])

cc_library(
    name = "functions",
    hdrs = ["functions.h"],
    deps = [
        "//third_party/cuda:headers",
        "@nccl_archive//:nccl_headers",
    ],
)

cc_library(
    name = "library",
    srcs = [
        "errors.cc",
        "library.cc",
    ],
    hdrs = [
        "errors.h",
        "library.h",
    ],
    deps = [
        ":functions",
        "//plugin:base",
    ],
)

cc_library(
    name = "network",
    srcs = [
        "chunk.h",
        "exact_exchange.cc",
        "network_carrier.cc",
        "node_sums.cc",
        "second_lane.cc",
        "transport.cc",
    ],
    hdrs = [
        "network_carrier.h",
        "second_lane.h",
        "transport.h",
    ],
    deps = [
        ":library",
        "//plugin:team",
    ],
)

cc_library(
    name = "communicator",
    srcs = [
        "audit.cc",
        "communicator.cc",
    ],
    hdrs = [
        "audit.h",
        "communicator.h",
    ],
    deps = [":network"],
)

cc_library(
    name = "groups",
    srcs = [
        "batch.cc",
        "group.cc",
        "registry.cc",
        "thread_state.cc",
    ],
    hdrs = [
        "batch.h",
        "group.h",
        "registry.h",
        "thread_state.h",
    ],
    deps = [":communicator"],
)

cc_library(
    name = "wrappers",
    srcs = [
        "dlsym.cc",
        "lifecycle.cc",
        "lifecycle.h",
        "reductions.cc",
        "reductions.h",
        "wrappers.cc",
        "wrappers.h",
    ],
    visibility = ["//:__pkg__"],
    deps = [":groups"],
    alwayslink = True,
)

genrule(
    name = "wrap_options",
    srcs = ["functions.h"],
    outs = ["wrap.params"],
    cmd = "sed -n 's/^  X(\\(nccl[A-Za-z]*\\),.*/--wrap=\\1/p' $< > $@",
)

cc_library(
    name = "link_shim",
    srcs = ["link_shim.cc"],
    additional_linker_inputs = ["wrap.params"],
    linkopts = ["-Wl,@$(location wrap.params)"],
    linkstatic = True,
    visibility = ["//:__pkg__"],
    deps = [":functions"],
    alwayslink = True,
)
