# The packaging test builds these against the archive. As targets, they are also linted.

load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "reduce",
    srcs = ["reduce.c"],
    deps = ["//:truesum"],
)

cc_binary(
    name = "add",
    srcs = ["add.cc"],
    deps = ["//:atomic_add"],
)

cc_binary(
    name = "sort",
    srcs = ["sort.cc"],
    deps = [
        "//:ops",
        "//:ordering",
    ],
)
