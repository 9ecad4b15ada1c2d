"""Draw the chart of docs/performance.md from the figures that `hostrt bench --json` wrote."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from hostrt.bench.report import share_of_floor
from hostrt.bench.timing import Record

OURS = {"vulkan": ("hostrt, vulkan", "#1f5fa8"), "kompute": ("hostrt, Kompute", "#6fa8dc")}
POOLING = OURS | {"compile": ("torch.compile", "#e69138"), "eager": ("PyTorch eager", "#8c8c8c")}
ASSIGN = OURS | {"torch f16": ("PyTorch f16, inexact", "#e69138"), "torch f32": ("PyTorch f32", "#8c8c8c")}


def bars(axes: Any, title: str, labels: list[str], series: dict[tuple[str, str], list[float]]) -> None:
    height = 0.8 / len(series)
    for number, ((name, colour), values) in enumerate(series.items()):
        axes.barh(np.arange(len(labels)) + number * height, values, height, label=name, color=colour)
    axes.set_yticks(np.arange(len(labels)) + 0.4 - height / 2, labels)
    axes.set_ylim(len(labels) - height, -1.5 * height)
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)


def draw_pooling(axes: Any, records: list[Record], direction: str) -> None:
    chosen = [each for each in records if (each["form"], each["direction"]) == ("f32", direction)]
    series = {
        style: [100 * share_of_floor(each, name) for each in chosen]
        for name, style in POOLING.items()
        if name in chosen[0]["times"]
    }
    bars(axes, f"Pooling {direction}, f32 NCHW", [each["row"] for each in chosen], series)
    axes.set_xlabel("% of the speed of a plain copy")


def draw_assign(axes: Any, records: list[Record]) -> None:
    chosen = [each for each in records if each["data"] == "normal"]
    series = {
        style: [each["times"]["torch f32"]["gpu"] / each["times"][name]["gpu"] for each in chosen]
        for name, style in ASSIGN.items()
        if name in chosen[0]["times"]
    }
    labels = [f"{each['rows']:,} x {each['code_dim']}\n{each['num_codes']:,} codes" for each in chosen]
    bars(axes, "Nearest code, normal data", labels, series)
    axes.set_xlabel("times the speed of PyTorch f32")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="with the pooling and assign suites, beside PyTorch")
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    results = json.loads(options.figures.read_text())
    figure, (forward, backward, assign) = plt.subplots(1, 3, figsize=(13, 5.4), layout="constrained")
    draw_pooling(forward, results["pooling"], "forward")
    draw_pooling(backward, results["pooling"], "backward")
    draw_assign(assign, results["assign"])
    backward.set_yticklabels([])
    figure.legend(*forward.get_legend_handles_labels(), loc="outside lower left", ncols=4, frameon=False)
    assign.legend(loc="lower right", frameon=False)
    figure.suptitle(f"GPU time on an {results['device']}. Longer is faster.", x=0.01, ha="left")
    figure.savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()
