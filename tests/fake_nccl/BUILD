# A test double of NCCL on host memory; see fake_nccl.h.

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "headers",
    hdrs = ["fake_nccl.h"],
    deps = ["@nccl_archive//:nccl_headers"],
)

# The shared library, libnccl.so.2.
cc_library(
    name = "fake_nccl",
    srcs = [":libnccl.so.2"],
    data = [":libnccl.so.2"],
    deps = [":headers"],
)

cc_library(
    name = "fake_nccl_static",
    srcs = [
        "collectives.cc",
        "communicators.cc",
        "core.cc",
        "core.h",
        "transport.cc",
        "transport.h",
        "windows.cc",
    ],
    linkopts = ["-pthread"],
    deps = [":headers"],
    alwayslink = True,
)

# The older one is a second copy for the same process, without the newest functions.
[cc_binary(
    name = name,
    additional_linker_inputs = [exports],
    linkopts = [
        "-Wl,-soname," + name,
        "-Wl,--version-script=$(location %s)" % exports,
        "-Wl,-z,nodelete",
    ],
    linkshared = True,
    deps = [":fake_nccl_static"],
) for name, exports in [
    ("libnccl.so.2", "exports.lds"),
    ("libnccl-older.so.2", "older_exports.lds"),
]]
