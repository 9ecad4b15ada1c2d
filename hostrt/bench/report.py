"""The suites' records as tables."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean
from typing import Any

import numpy as np

from hostrt.backends import NAMES
from hostrt.bench.timing import Record
from hostrt.tables import table

CASE_COLUMNS = {"form": "form", "row": "row", "shape": "shape", "direction": "direction", "against": "against"}
CASE_COLUMNS |= {"queries": "queries", "rows": "rows", "code_dim": "D", "num_codes": "codes", "k": "k", "data": "data"}
EXTRAS = {"wrong": ".2%", "inertia": ".5g", "iterations": "d", "pipelines": "d"}
EXTRAS |= {"probes": "d", "recall": ".3f", "build_s": ".2f", "memory": ".2f"}


def details(records: Sequence[Record]) -> str:
    """A line for each case."""
    rows = [_cells(record) for record in records]
    titles = max(rows, key=len)
    return table([*titles], [[row.get(title, "") for title in titles] for row in rows])


def summary(suites: Mapping[str, Sequence[Record]]) -> str:
    """A line for each suite, peer and backend. A peer that missed a case has none, as its mean would mislead."""
    rows = [
        [suite, peer, name, *(_mean_and_least(speedups(records, name, peer, clock)) for clock in ("wall", "gpu"))]
        for suite, records in suites.items()
        for peer in records[0]["times"]
        for name in records[0]["times"]
        if name in NAMES and (peer.endswith(f" {name}") or peer.split()[-1] not in NAMES)
        if all(peer in each["times"] for each in records)
    ]
    return table(["suite", "peer", "backend", "by wall time", "by GPU time"], rows) if rows else ""


def spread(records: Sequence[Record]) -> str:
    """For each peer and backend, the median speed by wall time, and the speed that a tenth of the cases are below."""
    names = records[0]["times"]
    rows = [
        [peer, name, *(f"{each:.2f}" for each in np.percentile(speedups(records, name, peer), [50, 10]))]
        for peer in names
        for name in names
        if name in NAMES and peer not in NAMES
    ]
    return table(["peer", "backend", "median", "worst tenth"], rows)


def speedups(records: Sequence[Record], name: str, peer: str, clock: str = "wall") -> list[float]:
    return [each["times"][peer][clock] / each["times"][name][clock] for each in records]


def _cells(record: Record) -> dict[str, str]:
    cells = {title: text_of(record[key]) for key, title in CASE_COLUMNS.items() if key in record}
    for clock, suffix in (("wall", ""), ("gpu", " GPU")):
        cells |= {name + suffix: f"{own[clock] * 1e6:,.1f}" for name, own in record["times"].items() if clock in own}
    for extra, style in EXTRAS.items():
        cells |= {f"{name} {extra}": f"{value:{style}}" for name, value in record.get(extra, {}).items()}
    return cells


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:,}" if isinstance(value, int) else "x".join(map(str, value))


def _mean_and_least(values: Sequence[float]) -> str:
    return f"{geometric_mean(values):.2f} ({min(values):.2f})"
