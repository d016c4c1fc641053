"""folder_library: the library that a folder of the plugin builds."""

load("@rules_cc//cc:defs.bzl", "cc_library")

def folder_library(name, generated_hdrs = [], **kwargs):
    """Compiles all of a folder's sources as one translation unit.

    Each source is short, so apart they would spend most of their time in the same headers. The
    price is that the names private to a folder's sources must differ.

    Args:
      name: The library's name.
      generated_hdrs: Headers beside those that lie in the folder.
      **kwargs: More attributes of cc_library.
    """
    sources = native.glob(["*.cc"])
    native.genrule(
        name = name + "_unit",
        outs = [name + "_unit.cc"],
        cmd = "printf '#include \"%s/%%s\"  // NOLINT(bugprone-suspicious-include)\\n' %s > $@" % (
            native.package_name(),
            " ".join(sources),
        ),
    )
    cc_library(
        name = name,
        srcs = [name + "_unit.cc"],
        hdrs = native.glob(["*.h"]) + generated_hdrs,
        textual_hdrs = sources,
        **kwargs
    )
