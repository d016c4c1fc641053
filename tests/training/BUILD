# Tests of order-free gradients. run_training.sh runs them on the CPU.

package(default_testonly = True)

filegroup(
    name = "gpu_files",
    srcs = glob(["*.py"]) + [
        "example.sh",
        "gpu_suites.sh",
        "//examples:same_weights.py",
        "//python:sources",
        "//tests/ops:gpu_files",
        "//tools/benchmark:training",
    ],
    visibility = ["//tests/gpu:__pkg__"],
)
