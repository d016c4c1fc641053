# Plain NCCL programs, run with libtruesum.so preloaded. Each is built twice from one source: X_on_double
# links the test double, and X links NCCL itself and skips what needs a GPU if there is none.

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//tests:mpi_test.bzl", "mpi_test")
load("//third_party/cuda:defs.bzl", "cuda_library")

package(default_testonly = True)

PRELOAD = ["//:libtruesum.so"]

cc_library(
    name = "counters",
    srcs = ["counters.cc"],
    hdrs = ["counters.h"],
    linkopts = ["-ldl"],
)

cc_library(
    name = "harness",
    srcs = ["harness.cc"],
    hdrs = [
        "graph.h",
        "harness.h",
        "network/model.h",
        "typed.h",
    ],
    deps = [
        ":counters",
        "//tests/fake_nccl:headers",
        "//tests/support:buffer",
        "//tests/support:data",
        "//tests/support:same_bits",
        "//tests/support:typed_call",
        "//third_party:gtest",
    ],
)

cc_library(
    name = "world",
    srcs = ["world.cc"],
    hdrs = ["world.h"],
    deps = [
        ":harness",
        "//tests/support:mpi_main",
    ],
)

cuda_library(
    name = "soak_check",
    srcs = ["calls/soak_check.cu"],
    hdrs = ["calls/soak_check.h"],
    newest_features = 90,
)

cuda_library(
    name = "parity_kernels",
    srcs = ["parity/kernels.cu"],
    hdrs = ["parity/kernels.h"],
    newest_features = 90,
)

cc_library(
    name = "contract_cases",
    srcs = [
        "calls/groups_test.cc",
        "calls/reductions_test.cc",
        "calls/short_sums_test.cc",
        "calls/streams_test.cc",
        "calls/types_test.cc",
        "comm/communicators_test.cc",
    ],
    deps = [":world"],
    alwayslink = True,
)

# These cases have a program of their own too, so that ThreadSanitizer need not compile the others.
cc_library(
    name = "threads_cases",
    srcs = ["calls/threads_test.cc"],
    hdrs = ["scenario.h"],
    deps = [
        ":harness",
        "//tests/support:processes",
        "//third_party:gtest_main",
    ],
    alwayslink = True,
)

cc_library(
    name = "scenarios_cases",
    srcs = [
        "calls/costs_test.cc",
        "comm/failures_test.cc",
        "comm/log_file_test.cc",
        "comm/rendezvous_test.cc",
        "comm/reports_test.cc",
        "comm/set_up_test.cc",
        "comm/settings_test.cc",
        "comm/type_reports_test.cc",
        "faults.cc",
        "faults.h",
        "interpose/symbols_test.cc",
        "network/departures_test.cc",
        "network/first_sends_test.cc",
        "network/overflow_test.cc",
        "network/safety_test.cc",
        "network/scale_test.cc",
        "network/sharing_test.cc",
        "parity/communicators_test.cc",
        "parity/exchange.h",
        "parity/first_sends_test.cc",
        "parity/parity.h",
        "parity/pytorch_test.cc",
        "parity/streams_test.cc",
        "summaries.h",
    ],
    linkopts = ["-Wl,--export-dynamic-symbol=mmap"],
    deps = [
        ":parity_kernels",
        ":threads_cases",
        "//kernels:job",
        "//tests/support:ballast",
        "//third_party:json",
    ],
    alwayslink = True,
)

cc_library(
    name = "soak_cases",
    srcs = ["calls/soak_test.cc"],
    deps = [
        ":soak_check",
        ":world",
    ],
    alwayslink = True,
)

[cc_binary(
    name = program + suffix,
    deps = [
        program + "_cases",
        nccl,
    ],
) for program in [
    "contract",
    "scenarios",
    "soak",
    "threads",
] for suffix, nccl in [
    ("", "//third_party/nccl:library"),
    ("_on_double", "//tests/fake_nccl"),
]]

SMALL_CHUNKS = {"TRUESUM_CHUNK_BYTES": "64K"}

# A letter for each rank's node; see world.h.
[mpi_test(
    name = "contract_%s_test" % name,
    binary = ":contract_on_double",
    env = {"TEST_NODES": nodes} | settings,
    preload = PRELOAD,
    ranks = [len(nodes)],
    tags = tags,
) for name, nodes, settings, tags in [
    ("1x1", "a", {}, []),
    ("1x2", "aa", {}, []),
    (
        "1x3",
        "aaa",
        {},
        ["sanitize"],
    ),
    ("1x8", "aaaaaaaa", {}, []),
    (
        "no_peer_memory",
        "aa",
        {"TRUESUM_ROUTE": "network"},
        [],
    ),
    (
        "host_memory",
        "aaa",
        {"NCCL_P2P_DISABLE": "1"},
        [],
    ),
    (
        "3x1",
        "abc",
        SMALL_CHUNKS,
        ["sanitize"],
    ),
    ("2x4", "aaaabbbb", {}, []),
    ("3_and_1", "aaab", SMALL_CHUNKS, []),
    (
        "2x2_sharing",
        "aabb",
        {"NCCL_COMM_SPLIT_SHARE_RESOURCES": "1"},
        [],
    ),
    (
        "2x3_on_host_memory",
        "aabbab",
        {"NCCL_P2P_DISABLE": "1"},
        [],
    ),
    (
        "2x2_atomic",
        "abab",
        {"TRUESUM_MODE": "atomic"},
        [],
    ),
    (
        "3_and_1_fp32",
        "aaab",
        {"TRUESUM_MODE": "fp32"} | SMALL_CHUNKS,
        ["sanitize"],
    ),
]]

[mpi_test(
    name = "types_%s_test" % name,
    args = ["--gtest_filter=Types.*"],
    binary = ":contract_on_double",
    env = {
        "TEST_NODES": nodes,
        "TRUESUM_MODE": mode,
    } | SMALL_CHUNKS,
    preload = PRELOAD,
    ranks = [len(nodes)],
    tags = ["sanitize"],
) for name, nodes, mode in [
    ("1x1", "a", ""),
    ("1x3", "aaa", ""),
    ("2_and_1", "aba", ""),
    ("3_and_1_fp32", "abaa", "fp32"),
    ("3_and_1", "abaa", ""),
]]

# Over 8 ranks, a group has a kernel of its own.
mpi_test(
    name = "short_sums_test",
    args = ["--gtest_filter=ShortSums.*"],
    binary = ":contract_on_double",
    env = {"TEST_NODES": "a" * 9},
    preload = PRELOAD,
    ranks = [9],
)

# These programs fork their own ranks; the launcher only preloads.
[mpi_test(
    name = name + "_test",
    size = "large" if name == "scenarios" else "medium",
    args = ["--gtest_filter=" + cases],
    binary = ":threads_on_double" if name == "threads" else ":scenarios_on_double",
    preload = PRELOAD,
    ranks = [1],
    tags = tags,
) for name, cases, tags in [
    # Other tests at the same time would be part of what it measures.
    (
        "costs",
        "Costs.*",
        ["exclusive"],
    ),
    (
        "threads",
        "*Threads.*",
        [
            "sanitize",
            "tsan",
        ],
    ),
    (
        "scenarios",
        "-Costs.*:*Threads.*:Scale.*:Departures.*:Overflow.*",
        ["sanitize"],
    ),
    (
        "overflow",
        "Overflow.*",
        ["sanitize"],
    ),
    (
        "departures",
        "Departures.*",
        ["sanitize"],
    ),
    ("scale", "Scale.*", []),
]]

[mpi_test(
    name = "soak_%s_test" % name,
    binary = ":soak_on_double",
    env = {
        "TEST_SOAK_CALLS": "3000",
    } | settings,
    preload = PRELOAD,
    ranks = [3],
) for name, settings in [
    ("peer", {}),
    (
        "network",
        {"TEST_NODES": "aab"} | SMALL_CHUNKS,
    ),
]]

# The pinned NCCL refuses ranks that share a GPU, unless they seem to be on different nodes.
mpi_test(
    name = "contract_real_test",
    args = ["--gtest_filter=Reductions.Are*:Reductions.Take*"],
    binary = ":contract",
    env = {
        "NCCL_SOCKET_IFNAME": "lo",
        "TEST_NODES": "ab",
    },
    preload = PRELOAD,
    ranks = [2],
)

mpi_test(
    name = "symbols_real_test",
    args = ["--gtest_filter=Symbols.*:Ids.*"],
    binary = ":scenarios",
    preload = PRELOAD,
    ranks = [1],
)

[cc_binary(
    name = "lib%s_client.so" % name,
    srcs = [
        "interpose/linked_client.cc",
        nccl,
    ],
    linkshared = True,
    deps = ["//tests/fake_nccl:headers"],
) for name, nccl in [
    ("newer", "//tests/fake_nccl:libnccl.so.2"),
    ("older", "//tests/fake_nccl:libnccl-older.so.2"),
]]

cc_binary(
    name = "loading",
    srcs = ["interpose/loading_test.cc"],
    deps = [
        ":counters",
        "//tests/fake_nccl:headers",
        "//tests/support:processes",
        "//third_party:gtest_main",
    ],
)

mpi_test(
    name = "loading_test",
    binary = ":loading",
    data = [
        ":libnewer_client.so",
        ":libolder_client.so",
        "//tests/fake_nccl:libnccl.so.2",
        "//tests/fake_nccl:libnccl-older.so.2",
    ],
    env = {"TRUESUM_TYPES": "bf16"},  # The clients' fp32 sums are to be forwarded.
    preload = PRELOAD,
    ranks = [1],
)

sh_test(
    name = "guest_test",
    size = "small",
    srcs = ["interpose/guest_test.sh"],
    args = ["$(rootpath //:libtruesum.so)"],
    data = PRELOAD,
)

# A library in front of dlsym must jump to the next one, which takes optimisation.
[cc_binary(
    name = "lib%s.so" % name,
    srcs = sources,
    copts = ["-O2"],
    linkopts = ["-Wl,--no-as-needed"],
    linkshared = True,
    local_defines = ["HOOKS_DLSYM=" + version] if version else [],
    deps = [
        "//plugin/nccl/library:first_glibc",
        "//tests/fake_nccl:headers",
    ],
) for name, sources, version in [
    (
        "faults",
        [
            "faults.h",
            "faults_library.cc",
        ],
        None,
    ),
    (
        "hook",
        ["interpose/other_preload.cc"],
        "TRUESUM_FIRST_GLIBC",
    ),
    (
        "newer_hook",
        ["interpose/other_preload.cc"],
        '\\"GLIBC_2.34\\"',
    ),
    (
        "tracer",
        [
            "interpose/other_preload.cc",
            "//tests/fake_nccl:libnccl.so.2",
        ],
        None,
    ),
]]

cc_binary(
    name = "preload_client",
    srcs = ["interpose/preload_client.cc"],
    deps = ["//tests/fake_nccl:headers"],
)

OTHER_PRELOADS = [
    ":libhook.so",
    ":libnewer_hook.so",
    ":libtracer.so",
    ":preload_client",
]

sh_test(
    name = "preloads_test",
    size = "small",
    srcs = ["interpose/preloads_test.sh"],
    args = ["tests/fake_nccl"],
    data = OTHER_PRELOADS + PRELOAD + ["//tests/fake_nccl:libnccl.so.2"],
)

filegroup(
    name = "gpu_files",
    srcs = OTHER_PRELOADS + [
        "gpu_suites.sh",
        "interpose/preloads_test.sh",
        ":contract",
        ":libfaults.so",
        ":scenarios",
        ":soak",
        "//tests/clients:programs",
    ],
    visibility = ["//tests/gpu:__pkg__"],
)
