# The plugins for inference engines. gpu_suites.sh runs the engines whole on a GPU.

package(default_testonly = True)

filegroup(
    name = "gpu_files",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ) + ["//python:sources"],
    visibility = ["//tests/gpu:__pkg__"],
)
