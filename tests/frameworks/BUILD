# Training frameworks, run whole under `truesum run`. gpu_suites.sh runs them on a GPU.

package(default_testonly = True)

filegroup(
    name = "gpu_files",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ) + [
        "gpu_suites.sh",
        "requirements.txt",
        "//examples:torchtitan_same_weights.py",
        "//python:sources",
    ],
    visibility = ["//tests/gpu:__pkg__"],
)

sh_test(
    name = "verdict_test",
    size = "small",
    srcs = ["verdict_test.py"],
    data = ["verdict.py"],
    env = {"PYTHONDONTWRITEBYTECODE": "1"},
)
