filegroup(
    name = "sources",
    srcs = glob(["truesum/**/*.py"]),
    visibility = ["//tests:__subpackages__"],
)
