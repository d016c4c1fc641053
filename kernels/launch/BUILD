load("@rules_cc//cc:defs.bzl", "cc_library")
load("//third_party/cuda:defs.bzl", "cuda_library")

package(default_visibility = ["//kernels:__pkg__"])

CODE = {
    source.removesuffix(".cu"): "//kernels/algorithms:" + source.removesuffix(".cu")
    for source in glob(["*.cu"])
} | {
    "group": "//kernels/group",
    "layer_one_shot": "//kernels/algorithms:layer_shots",
    "layer_two_shot": "//kernels/algorithms:layer_shots",
    "local": "//kernels/local",
    "mixed_pipeline": "//kernels/algorithms:pipeline",
    "network": "//kernels/network",
}

cc_library(
    name = "job",
    hdrs = ["several.h"],
    deps = [
        "//kernels/group:job",
        "//kernels/local:job",
        "//kernels/machine:default_rounding",
        "//kernels/network:job",
        "//kernels/protocol:job",
    ],
)

cc_library(
    name = "instantiate",
    hdrs = [
        "entries.h",
        "instantiate.h",
    ],
    visibility = ["//tests/kernels:__pkg__"],
    deps = [
        ":job",
        "//kernels/protocol",
    ],
)

[cuda_library(
    name = name + "_cuda",
    srcs = [name + ".cu"],
    newest_features = 90,
    deps = [
        ":instantiate",
        code,
    ],
) for name, code in CODE.items()]

# The C++ rules take only their own suffixes, so the host compiles a copy of each source.
[genrule(
    name = name + "_copy",
    srcs = [name + ".cu"],
    outs = [name + "_host.cc"],
    cmd = "cp $< $@",
) for name in CODE]

[cc_library(
    name = name + "_host",
    srcs = [name + "_host.cc"],
    copts = [
        "-ffp-contract=off",
        "-fno-strict-aliasing",  # The rare paths read vectors as elements.
    ],
    deps = [
        ":instantiate",
        code,
    ],
) for name, code in CODE.items()]

[cc_library(
    name = backend,
    srcs = [
        "entries.h",
        "run_%s.cc" % backend,
    ],
    hdrs = ["run_%s.h" % backend],
    deps = [
        ":job",
        "//kernels/machine:default_rounding",
        "//kernels/norm:" + backend,
    ] + [name + "_" + backend for name in CODE],
) for backend in ("cuda", "host")]
