"""Correctly rounded floating-point sums, as a plugin in front of NCCL."""

from pathlib import Path

__all__ = ["MODES", "library_path"]

MODES: tuple[str, ...]  # The values of TRUESUM_MODE, read from the library when first asked for.


def library_path() -> Path:
    """The absolute path of libtruesum.so."""
    return Path(__file__).resolve().parent / "lib" / "libtruesum.so"


def __getattr__(name: str) -> tuple[str, ...]:
    if name != "MODES":
        raise AttributeError(f"module 'truesum' has no attribute {name!r}")
    from truesum import native, support

    return tuple(support.values_of(native.support_table())["mode"])
