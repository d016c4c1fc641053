"""Prints modelled times across nodes. docs/network.md states the model and shows some."""

from __future__ import annotations

from typing import NamedTuple

MIB = 2**20
NODE_RANKS = 8
NVLINK = 300e9  # Bytes a second, for each GPU.
NVLINK_HOP = 2e-6  # Seconds, as are the next two.
NETWORK_HOP = 10e-6
MESSAGE = 1e-6
CODER = 18e9  # Sums that a GPU codes and decodes in a second.
LINKS = {"400 Gb/s a GPU": NODE_RANKS * 50e9, "100 Gb/s a node": 12.5e9}


class Mode(NamedTuple):
    bits: float  # A node sends so many for each sum of bf16.
    step_bytes: float
    coded: bool


MODES = {"exact": Mode(22, 18 * MIB, True), "fp32": Mode(32, 24 * MIB, False)}


def ring(size: float, nodes: int, link: float, gathers: bool) -> float:
    ranks = nodes * NODE_RANKS
    hops = nodes * NETWORK_HOP + (ranks - 1 - nodes) * NVLINK_HOP
    return (1 + gathers) * (hops + size * (ranks - 1) / ranks / min(link, NVLINK))


def two_levels(size: float, nodes: int, link: float, gathers: bool) -> float:
    """A ring inside each node feeds one along each rail, and the two overlap."""
    hops = (nodes - 1) * NETWORK_HOP + (NODE_RANKS - 1) * NVLINK_HOP
    inside = size * (NODE_RANKS - 1) / NODE_RANKS / NVLINK
    return (1 + gathers) * (hops + max(inside, size * (nodes - 1) / nodes / link))


def truesum(mode: Mode, size: float, nodes: int, link: float, gathers: bool) -> float:
    steps = -(-size // mode.step_bytes)
    step = size / steps
    transfers = 1 + gathers
    inside = transfers * step * (NODE_RANKS - 1) / NODE_RANKS / NVLINK
    inside += mode.coded * step / 2 / NODE_RANKS / CODER
    wire = step * (mode.bits / 16 + gathers) * (nodes - 1) / nodes / link
    between = NETWORK_HOP + transfers * (nodes - 1) * MESSAGE + wire
    return min(inside, between) + gathers * NETWORK_HOP + steps * max(inside, between)


def main() -> None:
    print("| links | input | nodes | bf16 ring | two levels | fp32 ring | `exact` | `fp32` |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name, link in LINKS.items():
        for size in (4 * MIB, 256 * MIB):
            for nodes in (2, 8, 64, 512):
                columns = [
                    [
                        ring(size, nodes, link, gathers),
                        two_levels(size, nodes, link, gathers),
                        ring(2 * size, nodes, link, gathers),
                        *(truesum(mode, size, nodes, link, gathers) for mode in MODES.values()),
                    ]
                    for gathers in (False, True)
                ]
                cells = [f"{1e3 * a:.2f}; {1e3 * b:.2f}" for a, b in zip(*columns)]
                labels = [name, f"{size // MIB} MiB"] if nodes == 2 else ["", ""]
                print("|", " | ".join([*labels, str(nodes), *cells]), "|")


if __name__ == "__main__":
    main()
