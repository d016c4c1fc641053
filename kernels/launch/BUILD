load("@rules_cc//cc:defs.bzl", "cc_library")
load("//third_party/cuda:defs.bzl", "cuda_library")

package(default_visibility = ["//kernels:__pkg__"])

CODE = {
    source.removesuffix(".cu"): "//kernels/algorithms:" + source.removesuffix(".cu")
    for source in glob(
        ["*.cu"],
        exclude = ["tidy.cu"],
    )
} | {
    "local": "//kernels/local",
    "network": "//kernels/network",
}

ONLY_GENERAL = [
    "board",
    "network",
]

# A unit has a name, a source and macros. types.h says what plain and general kernels are.
UNITS = [(
    name + "_" + variant,
    name,
    ["TRUESUM_GENERAL=%d" % general],
) for name in CODE for general, variant in enumerate([
    "plain",
    "general",
]) if general or name not in ONLY_GENERAL]

cc_library(
    name = "job",
    deps = [
        "//kernels/local:job",
        "//kernels/network:job",
        "//kernels/protocol:job",
    ],
)

[cuda_library(
    name = unit + "_cuda",
    srcs = [
        name + ".cu",
        "entries.h",
        "unit.h",
    ],
    local_defines = defines,
    newest_features = 90,
    deps = [
        ":job",
        CODE[name],
    ],
) for unit, name, defines in UNITS]

cuda_library(
    name = "tidy",
    srcs = [
        "entries.h",
        "tidy.cu",
        "unit.h",
    ],
    local_defines = ["TRUESUM_GENERAL=1"],
    newest_features = 90,
    deps = [
        ":job",
        CODE["direct"],
        CODE["one_shot"],
        CODE["pipeline"],
        CODE["two_shot"],
    ],
)

# The C++ rules take only their own suffixes, so the host compiles a copy of each unit.
[genrule(
    name = unit + "_copy",
    srcs = [name + ".cu"],
    outs = [unit + ".cc"],
    cmd = "cp $< $@",
) for unit, name, _ in UNITS]

[cc_library(
    name = unit + "_host",
    srcs = [
        unit + ".cc",
        "entries.h",
        "unit.h",
    ],
    copts = [
        "-ffp-contract=off",
        "-fno-strict-aliasing",  # The rare paths read vectors as elements.
    ],
    local_defines = defines,
    deps = [
        ":job",
        CODE[name],
    ],
) for unit, name, defines in UNITS]

[cc_library(
    name = backend,
    srcs = [
        "entries.h",
        "run_%s.cc" % backend,
    ],
    hdrs = ["run_%s.h" % backend],
    deps = [":job"] + [unit + "_" + backend for unit, _, _ in UNITS] + [":tidy" if backend == "cuda" else "//kernels/machine:default_rounding"],
) for backend in ("cuda", "host")]
