"""The products of float16 again, on the newer lavapipe, which has cooperative matrices."""

from pathlib import Path

import pytest

from tests.environments import NO_OTHER_PLUGINS, newer_lavapipe, run_python, validation, validation_messages


@pytest.mark.parametrize(
    ("chosen", "checked"),
    [
        ("edges", "0"),
        pytest.param("not edges", "0", marks=pytest.mark.exhaustive),
        pytest.param("edges", "strict", marks=pytest.mark.exhaustive),
    ],
)
def test_cooperative_matrices(tmp_path, chosen, checked):
    env = newer_lavapipe() | validation(tmp_path) | {"HOSTRT_CHECKED": checked, "EXPECTED_VARIANT": "cooperative_8"}
    tests = f"{Path(__file__).with_name('test_products.py')}::TestFloat16"
    result = run_python("-m", "pytest", tests, "-qxs", "-m", "", "-k", chosen, env=env | NO_OTHER_PLUGINS)
    assert result.returncode == 0, result.stdout + result.stderr
    assert not validation_messages(result.stdout)
