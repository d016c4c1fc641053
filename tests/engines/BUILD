# The plugins for inference engines. gpu_suites.sh runs the engines whole on a GPU.

package(default_testonly = True)

filegroup(
    name = "gpu_files",
    srcs = glob(
        [
            "*.dist-info/*",
            "*.py",
        ],
        exclude = [
            "*_on_cpu.py",
            "*_test.py",
        ],
    ) + [
        "gpu_suites.sh",
        "//python:sources",
    ],
    visibility = ["//tests/gpu:__pkg__"],
)

sh_test(
    name = "vllm_plugin_test",
    size = "small",
    srcs = ["vllm_plugin_test.py"],
    data = [
        "//:libtruesum.so",
        "//python:sources",
    ],
)

sh_test(
    name = "sglang_plugin_test",
    size = "small",
    srcs = ["sglang_plugin_test.py"],
    data = [
        "//:libtruesum.so",
        "//python:sources",
    ],
)
