"""The manual's pictures of the figures of `hostrt bench`."""

from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.comparisons import BACKENDS, COMPARISONS, PEERS, Figures

COLOURS = {"vulkan": "#1f5fa8", "kompute": "#6fa8dc", "flashlib": "#d9822b"}
NAMES = {name: title.strip("`") for name, title in (BACKENDS | PEERS).items()}


def draw_speeds(figures: Figures, path: Path) -> None:
    """A bar for each comparison and backend, which grows from the peer's speed."""
    figure, axes = plt.subplots(figsize=(9, 0.34 * len(COMPARISONS)), layout="constrained")
    places, height = np.arange(len(COMPARISONS)), 0.8 / len(BACKENDS)
    for number, backend in enumerate(BACKENDS):
        means = np.array([geometric_mean(each.speeds(figures, backend)) for each in COMPARISONS])
        bars = axes.barh(places + number * height, np.log2(means), height, label=NAMES[backend], color=COLOURS[backend])
        axes.bar_label(bars, [f"{mean:.2f}x" for mean in means], padding=2, fontsize=7)
    titles = [f"{each.title.replace('`', '')} ({NAMES[each.peer]})" for each in COMPARISONS]
    axes.set_yticks(places + 0.4 - height / 2, titles, fontsize=8)
    axes.set_xticks([])
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.01)
    axes.axvline(0, color="#8c8c8c", linewidth=1)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.legend(loc="upper right", frameon=False)
    figure.suptitle(
        f"Speed by wall time on an {figures['device']}, on a log scale. Right of the line, hostrt is ahead."
    )
    figure.savefig(path, dpi=110)


def draw_recall(figures: Figures, path: Path) -> None:
    """For each form of an index, the queries a second at each number of probes."""
    records = figures["index_recall"]
    forms = [*dict.fromkeys(each["form"] for each in records)]
    figure, panels = plt.subplots(1, len(forms), figsize=(10, 4), layout="constrained", sharey=True)
    for form, axes in zip(forms, panels, strict=True):
        cases = [each for each in records if each["form"] == form]
        for name in cases[0]["times"]:
            points = [(each["recall"][name], each["queries"] / each["times"][name]["wall"]) for each in cases]
            axes.semilogy(*zip(*points, strict=True), marker="o", markersize=3, label=NAMES[name], color=COLOURS[name])
        axes.set(title=f"Rows stored as {form}", xlabel="Share of the true 10 nearest that is found")
        axes.grid(alpha=0.3, which="both")
    panels[0].set_ylabel("Queries a second")
    panels[0].legend(frameon=False)
    size = f"{records[0]['rows']:,} x {records[0]['code_dim']}"
    figure.suptitle(f"An index of {size} on an {figures['device']}, with 1 to {records[-1]['row']} probes")
    figure.savefig(path, dpi=100)
