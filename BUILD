load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_import", "cc_library")
load("//tools/packaging:runtime.bzl", "STATIC_RUNTIME_FEATURES", "STATIC_RUNTIME_LINKOPTS")

package(default_visibility = ["//visibility:public"])

exports_files(["VERSION"])

# The library, for preloading or linking. It needs no shared library but the C library's own.
cc_binary(
    name = "libtruesum.so",
    additional_linker_inputs = ["//plugin:exports.map"],
    features = STATIC_RUNTIME_FEATURES,
    linkopts = [
        "-Wl,--version-script=$(location //plugin:exports.map)",
        "-Wl,-soname,libtruesum.so",
        "-Wl,-z,nodelete",
    ] + STATIC_RUNTIME_LINKOPTS,
    linkshared = True,
    deps = [
        "//plugin:c_api",
        "//plugin/nccl/interpose",
    ],
)

cc_import(
    name = "shared_library",
    shared_library = ":libtruesum.so",
    visibility = ["//visibility:private"],
)

# The C API: #include "truesum.h".
cc_library(
    name = "truesum",
    deps = [
        ":shared_library",
        "//plugin:header",
    ],
)

# #include "truesum/atomic_add.h".
alias(
    name = "atomic_add",
    actual = "//kernels:atomic_add",
)

# NCCL with truesum in front of it, for a plain NCCL program: no preloading is needed.
cc_library(
    name = "nccl",
    deps = [
        ":truesum",
        "//plugin/nccl/interpose:link_shim",
        "//third_party/nccl:library",
    ],
)

# The operators are a library of their own, so that the preloaded one stays small.
cc_binary(
    name = "libtruesum_ops.so",
    additional_linker_inputs = ["//plugin/ops:exports.map"],
    features = STATIC_RUNTIME_FEATURES,
    linkopts = [
        "-Wl,--version-script=$(location //plugin/ops:exports.map)",
        "-Wl,-soname,libtruesum_ops.so",
    ] + STATIC_RUNTIME_LINKOPTS,
    linkshared = True,
    deps = ["//plugin/ops"],
)

cc_import(
    name = "shared_ops_library",
    shared_library = ":libtruesum_ops.so",
    visibility = ["//visibility:private"],
)

# The operators: #include "truesum_ops.h".
cc_library(
    name = "ops",
    deps = [
        ":shared_ops_library",
        "//plugin:ops_header",
    ],
)

# #include "truesum/ordering.h".
alias(
    name = "ordering",
    actual = "//kernels:ordering",
)
