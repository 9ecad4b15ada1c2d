import os

import pytest

from hostrt.testing.checks import vq_assign
from hostrt.vq.nearest.methods import DIRECT, configurations


@pytest.fixture(autouse=True)
def only_the_expected_scan(monkeypatch):
    """A run on another driver for the sake of one scan leaves out the others, which take long to compile."""
    if expected := os.environ.get("EXPECTED_METHOD"):

        def chosen(*arguments):
            return (each for each in configurations(*arguments) if each.method in (DIRECT, expected))

        monkeypatch.setattr(vq_assign, "configurations", chosen)
