import json

from tests.environments import ROOT
from tests.walkthrough import follow


def test_the_tutorial(tmp_path):
    assert follow(ROOT / "docs" / "tutorial.md", tmp_path) == 18
    trace = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [each["args"]["variant"] for each in trace if each["ph"] == "X"] == ["tiled", "simple"] * 3


def test_the_workbench_page(tmp_path):
    assert follow(ROOT / "docs" / "workbench.md", tmp_path) == 7
