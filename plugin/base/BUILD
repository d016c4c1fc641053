# Statuses, the log and the settings.

load("@rules_cc//cc:defs.bzl", "cc_library")
load("//plugin:folder.bzl", "folder_library")

genrule(
    name = "version",
    srcs = ["//:VERSION"],
    outs = ["version.h"],
    cmd = "printf '#define TRUESUM_VERSION \"%s\"\\n' $$(cat $<) > $@",
)

folder_library(
    name = "base",
    generated_hdrs = ["version.h"],
    visibility = [
        "//plugin:__subpackages__",
        "//tests/plugin:__subpackages__",
    ],
    deps = [
        "//kernels:job",
        "//plugin:header",
        "//third_party:fmt",
    ],
)

cc_library(
    name = "type_names",
    hdrs = ["type_names.h"],
    visibility = ["//command:__pkg__"],
    deps = ["//plugin:header"],
)
