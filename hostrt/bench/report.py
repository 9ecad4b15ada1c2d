"""The suites' records as tables."""

from collections.abc import Sequence
from statistics import geometric_mean

from hostrt.backends import NAMES
from hostrt.bench.timing import Record
from hostrt.tables import table


def pooling(records: Sequence[Record]) -> str:
    ours, peers = _contenders(records)
    header = ["form", "row", "direction", "floor", *_time_columns(records), *(f"{name}, of floor" for name in ours)]
    rows = [
        [each["form"], each["row"], each["direction"], _micro(each["floor"]), *_times(each)]
        + [f"{share_of_floor(each, name):.0%}" for name in ours]
        for each in records
    ]
    summary = []
    for form in dict.fromkeys(each["form"] for each in records):
        chosen = [each for each in records if each["form"] == form]
        for name in ours:
            shares = [share_of_floor(each, name) for each in chosen]
            summary.append([form, name, _mean_and_least(shares, ".0%"), *_speedups(chosen, name, peers)])
    return _join(table(header, rows), table(["form", "backend", "of floor", *_speedup_columns(peers)], summary))


def vq(records: Sequence[Record]) -> str:
    ours, peers = _contenders(records)
    wrong, inertia = records[0].get("wrong", {}), records[0].get("inertia", {})
    header = ["rows", "D", "codes", "data", *_time_columns(records)]
    header += [f"{name} wrong" for name in wrong] + [f"{name} inertia" for name in inertia]
    rows = [
        [f"{each['rows']:,}", each["code_dim"], f"{each['num_codes']:,}", each["data"], *_times(each)]
        + [f"{each['wrong'][name]:.2%}" for name in wrong]
        + [f"{each['inertia'][name]:.5g}" for name in inertia]
        for each in records
    ]
    summary = [[name, *_speedups(records, name, peers)] for name in ours]
    return _join(table(header, rows), table(["backend", *_speedup_columns(peers)], summary) if peers else "")


def share_of_floor(record: Record, name: str) -> float:
    return float(record["floor"] / record["times"][name]["gpu"])


def _contenders(records: Sequence[Record]) -> tuple[list[str], list[str]]:
    names = records[0]["times"]
    return [name for name in names if name in NAMES], [name for name in names if name not in NAMES]


def _time_columns(records: Sequence[Record]) -> list[str]:
    return [column for name in records[0]["times"] for column in (name, "wall")]


def _times(record: Record) -> list[str]:
    return [_micro(timing[clock]) for timing in record["times"].values() for clock in ("gpu", "wall")]


def _speedup_columns(peers: Sequence[str]) -> list[str]:
    return [column for peer in peers for column in (f"times {peer}", "by wall")]


def _speedups(records: Sequence[Record], name: str, peers: Sequence[str]) -> list[str]:
    return [
        _mean_and_least([each["times"][peer][clock] / each["times"][name][clock] for each in records], ".2f")
        for peer in peers
        for clock in ("gpu", "wall")
    ]


def _mean_and_least(values: Sequence[float], style: str) -> str:
    return f"{geometric_mean(values):{style}} ({min(values):{style}})"


def _micro(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f}"


def _join(details: str, summary: str) -> str:
    return f"{details}\n\nGeometric mean (and the least):\n{summary}" if summary else details
