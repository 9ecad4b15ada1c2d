"""Draw the chart of the README from the figures that `hostrt bench --json` wrote."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from hostrt.bench.report import speedups
from hostrt.bench.timing import Record

BACKENDS = {"vulkan": ("vulkan", "#1f5fa8"), "kompute": ("Kompute", "#6fa8dc")}
# Each suite's title, and the peer that it is drawn against.
SUITES = {
    "call": ("A tiny call", "torch"),
    "new_scalar": ("A new scalar (CuPy)", "cupy"),
    "new_size": ("A new size (and CuPy)", "peer"),
    "layers": ("Pooling layers", "torch"),
    "pooling": ("Large pooling", "eager"),
    "step": ("VQ training step", "torch"),
    "assign": ("Nearest code", "torch f32"),
    "update": ("Codebook update", "torch"),
    "fit": ("k-means fit", "torch"),
    "search": ("Search", "torch f32"),
    "cuda": ("Layer on CUDA tensors", "torch"),
}
WIDE = 128


def bars(axes: Any, title: str, groups: dict[str, tuple[list[Record], str]], style: str) -> None:
    """For each group of records, how each backend's wall time compares with the named peer's."""
    places, height = np.arange(len(groups)), 0.8 / len(BACKENDS)
    for number, (backend, (label, colour)) in enumerate(BACKENDS.items()):
        values = [geometric_mean(speedups(records, backend, peer)) for records, peer in groups.values()]
        drawn = axes.barh(places + number * height, values, height, label=label, color=colour)
        axes.bar_label(drawn, [style.format(value) for value in values], padding=2, fontsize=8)
    axes.axvline(1, color="#8c8c8c", linewidth=1, zorder=0)
    axes.set_yticks(places + 0.4 - height / 2, list(groups))
    axes.invert_yaxis()
    axes.set_xticks([])
    axes.margins(x=0.15)
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, nargs="+", help="with every suite, on both backends and beside the peers")
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    results = {key: value for path in options.figures for key, value in json.loads(path.read_text()).items()}
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 5.5), layout="constrained")
    suites = {title: (results[name], peer) for name, (title, peer) in SUITES.items()}
    bars(left, "Times PyTorch's speed", suites, "{:.2f}x")
    shared = {
        title: (records, "flashlib") for title, (records, _) in suites.items() if "flashlib" in records[0]["times"]
    }
    widest = [each for each in results["widths"] if each["code_dim"] >= WIDE]
    shared[f"Nearest code,\nD from {WIDE} up"] = widest, "flashlib"
    bars(middle, "Times FlashLib's, which is inexact", shared, "{:.2f}x")
    pooling = results["pooling"]
    rows = {each["row"]: ([other for other in pooling if other["row"] == each["row"]], "copy") for each in pooling}
    bars(right, "Large pooling, of a plain copy's speed", rows, "{:.0%}")
    left.legend(loc="upper right", frameon=False)
    figure.suptitle(
        f"Wall time on an {results['device']}. Longer is faster, and the line is the peer.", x=0.01, ha="left"
    )
    figure.savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()
