"""Prints modelled times across nodes. docs/network.md states the model and shows some."""

from __future__ import annotations

MIB = 2**20
NODE_RANKS = 8
NVLINK = 300e9  # Bytes a second, for each GPU.
NVLINK_HOP = 2e-6  # Seconds, as are the next two.
NETWORK_HOP = 10e-6
MESSAGE = 1e-6
LINKS = {"400 Gb/s a GPU": NODE_RANKS * 50e9, "100 Gb/s a node": 12.5e9}
ROWS = {"exact": NODE_RANKS, "compact": 2 * 19 / 16, "fp32": 2}  # A node's bytes, over a slice's.


def ring(size: float, nodes: int, link: float, gathers: bool) -> float:
    ranks = nodes * NODE_RANKS
    hops = nodes * NETWORK_HOP + (ranks - 1 - nodes) * NVLINK_HOP
    return (1 + gathers) * (hops + size * (ranks - 1) / ranks / min(link, NVLINK))


def step_bytes(mode: str) -> float:
    """Scratch holds a step's addends, and two steps' rows in both directions and their sums."""
    return min(24 * MIB, 56 * MIB / (1 + 2 * (2 * ROWS[mode] + 1) / NODE_RANKS))


def truesum(mode: str, size: float, nodes: int, link: float, gathers: bool) -> float:
    steps = -(-size // step_bytes(mode))
    step = size / steps
    transfers = 1 + gathers
    inside = transfers * step * (NODE_RANKS - 1) / NODE_RANKS / NVLINK
    wire = step * (ROWS[mode] + gathers) * (nodes - 1) / nodes / link
    between = NETWORK_HOP + transfers * (nodes - 1) * MESSAGE + wire
    return inside + gathers * NETWORK_HOP + steps * max(inside, between)


def main() -> None:
    print("| links | input | nodes | bf16 ring | fp32 ring | `exact` | `compact` | `fp32` |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name, link in LINKS.items():
        for size in (4 * MIB, 256 * MIB):
            for nodes in (2, 8, 64, 512):
                columns = [
                    [ring(size * width, nodes, link, gathers) for width in (1, 2)]
                    + [truesum(mode, size, nodes, link, gathers) for mode in ROWS]
                    for gathers in (False, True)
                ]
                cells = [f"{1e3 * a:.2f}; {1e3 * b:.2f}" for a, b in zip(*columns)]
                labels = [name, f"{size // MIB} MiB"] if nodes == 2 else ["", ""]
                print("|", " | ".join([*labels, str(nodes), *cells]), "|")


if __name__ == "__main__":
    main()
