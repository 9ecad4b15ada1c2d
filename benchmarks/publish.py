"""Write the figures of `hostrt bench --json` into the README, the performance page and the charts.

Run it as `python -m benchmarks.publish FILE...`. The files' suites replace those in docs/figures.json, and each table
that stands between `<!-- figures: NAME -->` and `<!-- end -->` is made anew from that file.
"""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np

from benchmarks.comparisons import BACKENDS, COMPARISONS, PEERS, Figures
from hostrt.bench.report import CASE_COLUMNS, EXTRAS, speedups, text_of
from hostrt.bench.timing import Record

ROOT = Path(__file__).parent.parent
FIGURES = ROOT / "docs" / "figures.json"
PAGES = ROOT / "README.md", ROOT / "docs" / "performance.md"
TABLE = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
# A table whose median time is above this many seconds is in milliseconds.
LONG_S = 2e-3
# These agree between the backends, or say little to a reader.
LEFT_OUT = ("kompute", "pipelines", "iterations")


def with_tables(page: str, figures: Figures) -> str:
    def table(found: re.Match[str]) -> str:
        name = found[2]
        made = _summary(figures) if name == "summary" else (_spread if "sweep" in name else _cases)(figures[name])
        return f"{found[1]}{made}\n{found[3]}"

    return TABLE.sub(table, page)


def _summary(figures: Figures) -> str:
    rows = []
    for each in COMPARISONS:
        speeds = [each.speeds(figures, backend) for backend in BACKENDS]
        multiples = [*map(geometric_mean, speeds), min(map(min, speeds))]
        cells = (f"**{value:.2f}x**" if round(value, 2) < 1 else f"{value:.2f}x" for value in multiples)
        rows.append([each.title, PEERS[each.peer], *cells])
    return _markdown(["Work", "Against", *BACKENDS.values(), "Worst case"], rows, 2)


def _spread(records: Sequence[Record]) -> str:
    rows = [
        [title, *(f"{each:.0%}" for each in np.percentile(speedups(records, backend, "copy"), [50, 10, 0]))]
        for backend, title in BACKENDS.items()
    ]
    return _markdown([f"Of a copy's speed, in {len(records)} passes", "Median", "Worst tenth", "Worst"], rows, 1)


def _cases(records: Sequence[Record]) -> str:
    is_long = (
        median(each["times"][name]["wall"] for each in records for name in BACKENDS.keys() & each["times"]) > LONG_S
    )
    unit, scale = ("ms", 1e3) if is_long else ("us", 1e6)
    described = {key: title.capitalize() for key, title in CASE_COLUMNS.items() if any(key in each for each in records)}
    rows = []
    for record in records:
        row = {title: text_of(record.get(key, "")) for key, title in described.items()}
        for name in (*BACKENDS, *record["times"]):
            if (timing := record["times"].get(name)) and not name.endswith(" kompute"):
                gpu = f" ({_time(timing['gpu'] * scale)})" if name == "vulkan" and "gpu" in timing else ""
                row[f"{_title(name)}, {unit}"] = _time(timing["wall"] * scale) + gpu
        for extra, style in EXTRAS.items():
            for name, value in record.get(extra, {}).items():
                if extra not in LEFT_OUT and (name not in LEFT_OUT or "vulkan" not in record[extra]):
                    row[f"{extra.replace('_s', ', s').capitalize()}: {_title(name)}"] = f"{value:{style}}"
        rows.append(row)
    titles = [*dict.fromkeys(title for row in rows for title in row)]
    return _markdown(titles, [[row.get(title, "") for title in titles] for row in rows], len(described))


def _title(name: str) -> str:
    return (BACKENDS | PEERS)[name.replace(" vulkan", " {}")]


def _time(value: float) -> str:
    return f"{value:,.{(value < 100) + (value < 5)}f}"


def _markdown(titles: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> str:
    header, *lines = (f"| {' | '.join(cells)} |" for cells in (titles, *rows))
    return "\n".join([header, "|" + "---|" * text_columns + "--:|" * (len(titles) - text_columns), *lines])


def _stored(figures: Figures) -> str:
    """With a line for each record."""

    def text(value: Any) -> str:
        return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]" if isinstance(value, list) else json.dumps(value)

    return "{\n" + ",\n".join(f"{json.dumps(name)}: {text(value)}" for name, value in figures.items()) + "\n}\n"


def main() -> None:
    from benchmarks import charts  # matplotlib is slow to import

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*", help="from a run on both backends, beside the peers")
    figures: Figures = {}
    for path in (FIGURES, *parser.parse_args().files):
        found = json.loads(path.read_text(), parse_float=lambda text: float(f"{float(text):.5g}"))
        figures |= {name: value for name, value in found.items() if value}
    pages = {page: with_tables(page.read_text(), figures) for page in PAGES}
    charts.draw_speeds(figures, ROOT / "docs" / "performance.png")
    charts.draw_recall(figures, ROOT / "docs" / "recall.png")
    for path, text in {FIGURES: _stored(figures), **pages}.items():
        path.write_text(text)


if __name__ == "__main__":
    main()
