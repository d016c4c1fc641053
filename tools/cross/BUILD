# What --config=aarch64 selects to build for Arm on x86-64.

platform(
    name = "aarch64",
    constraint_values = [
        "@platforms//cpu:aarch64",
        "@platforms//os:linux",
    ],
    tags = ["manual"],
)

# Bazel configures this compiler from $CC, which then names the cross compiler, but takes it for one
# that builds for this machine.
toolchain(
    name = "compiler",
    tags = ["manual"],
    target_compatible_with = ["@platforms//cpu:aarch64"],
    toolchain = "@local_config_cc//:cc-compiler-k8",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)
