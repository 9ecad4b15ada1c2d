import json

import pytest

from hostrt import vq
from hostrt.bench import pooling, pooling_sweep, report, timing, vq_data, vq_index
from hostrt.cli import main
from hostrt.runtime.debug import bandwidth


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(bandwidth, "COPY_BYTES", 2**20)
    monkeypatch.setattr("hostrt.bench.timing.BUDGET_S", 0)
    monkeypatch.setattr("hostrt.bench.startup.CACHE_VARIABLES", ["HOSTRT_CACHE"])
    monkeypatch.setattr("hostrt.bench.startup.SHAPE", vq_data.Shape(1, 4, 1))
    monkeypatch.setattr("hostrt.bench.kmeans.ITERATIONS", 2)
    monkeypatch.setattr("hostrt.bench.vq_quantizers.CODES", 4)
    for name, value in {"DIM": 16, "SUBSPACES": 4, "LARGE": [(2, vq_index.LISTS, True)]}.items():
        monkeypatch.setattr(vq_index, name, value)
    monkeypatch.setattr(pooling_sweep, "CASES", 1)
    monkeypatch.setattr(pooling, "SUITE", [row for row in pooling.SUITE if row.label in ("max 3/2/1", "avg 3/1/1")])


@pytest.mark.parametrize("every_shape", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_every_suite_runs_on_both_backends(tmp_path, capsys, monkeypatch, every_shape):
    counts = {"call": 1, "layers": 4, "pooling": 12, "step": 3, "assign": 14, "update": 10, "seeded": 1}
    counts |= {"startup": 10}
    counts |= {"function": 2, "gradients": 2}
    counts |= {"widths": 14, "fit": 4, "search": 2, "sort": 2, "stream": 5, "new_scalar": 1, "new_size": 3}
    counts |= {"index": 6, "index_recall": 6, "index_large": 4, "quantizers": 3}
    counts |= {"few": 4, "matmul": 4, "matmul_row": 4}
    if not every_shape:
        monkeypatch.setattr(vq_data, "shrunk", lambda *arguments, shrunk=vq_data.shrunk: shrunk(*arguments)[:1])
        counts |= {"step": 1, "assign": 2, "update": 2, "widths": 1, "fit": 2}
    monkeypatch.delenv("HOSTRT_BACKEND", raising=False)
    assert main(["bench", "--shrink", "16384", "--json", str(tmp_path / "figures.json")]) == 0
    figures, output = json.loads((tmp_path / "figures.json").read_text()), capsys.readouterr().out
    assert {suite: len(figures[suite]) for suite in counts} == counts
    for suite in counts:
        names = ("kompute",) if suite == "index_large" else ("kompute", "vulkan")  # it takes the first backend
        assert all(min(record["times"][name].values()) > 0 for record in figures[suite] for name in names)
    assert [each["bytes"] for each in figures["pooling"][:2]] == [
        4 * 4 * (112**2 + 56**2),
        4 * 4 * (112**2 + 2 * 56**2),
    ]
    assert "pooling, at 1/16384 of its size: microseconds a call, by wall time" in output
    assert ["pooling", "copy", "vulkan"] in [line.split()[:3] for line in output.splitlines()]
    assert output.splitlines()[-1].split()[:4] == ["new_scalar", "repeated", "vulkan", "vulkan"]


def test_wall_time_is_of_queued_calls_and_one_wait(monkeypatch):
    log, clock = [], iter(range(10**6))
    monkeypatch.setattr(timing.time, "perf_counter", lambda: next(clock))
    seconds, rounds = timing._wall(lambda: log.append("c"), lambda: log.append("w"), 4)
    assert ("".join(log), seconds) == ("cw" + "ccccw" * (1 + rounds), 1 / 4)


def test_a_wrong_result_is_not_timed(capsys, monkeypatch):
    monkeypatch.setattr(vq, "assign", lambda x, codebook: x.device.zeros(len(x), "int32"))
    assert main(["bench", "assign", "--backend", "vulkan", "--shrink", "16384"]) == 1
    assert "a result is wrong" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["pool"], "one of call, layers, pooling"), (["--shrink", "0"], "at least 1")]
)
def test_bad_options(arguments, cause, capsys):
    assert main(["bench", *arguments]) == 1
    assert cause in capsys.readouterr().err


def test_the_summary_has_geometric_means():
    def record(ours, peer):
        return {"times": {"vulkan": {"gpu": ours, "wall": 2 * ours}, "eager": {"gpu": peer, "wall": peer}}}

    summary = report.summary({"pooling": [record(1.0, 2.0), record(4.0, 32.0)]}).splitlines()[-1]
    assert summary.split() == ["pooling", "eager", "vulkan", "2.00", "(1.00)", "4.00", "(2.00)"]
