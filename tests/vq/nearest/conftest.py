import os

import pytest

from hostrt.testing.checks import vq_assign, vq_search
from hostrt.vq.nearest.methods import DIRECT


@pytest.fixture(autouse=True)
def only_the_expected_screen(monkeypatch):
    """A run on another driver for the sake of one screen leaves out the others, which take long to compile."""
    if expected := os.environ.get("EXPECTED_METHOD"):
        for checks in (vq_assign, vq_search):

            def chosen(*arguments, configurations=checks.configurations):
                return (each for each in configurations(*arguments) if each.method in (DIRECT, expected))

            monkeypatch.setattr(checks, "configurations", chosen)
