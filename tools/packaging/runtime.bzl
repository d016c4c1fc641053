"""Attributes of a cc_binary that ships, so that it needs no shared library but glibc's own."""

# The toolchain would otherwise add the shared C++ runtime.
STATIC_RUNTIME_FEATURES = ["-default_link_libs"]

STATIC_RUNTIME_LINKOPTS = [
    "-l:libstdc++.a",
    "-static-libgcc",
    "-lm",
    "-ldl",
    "-pthread",
]

# Finds libtruesum.so in the wheel's layout, or beside a program that was copied elsewhere.
RPATH = ["-Wl,-rpath,$$ORIGIN/../lib:$$ORIGIN"]
