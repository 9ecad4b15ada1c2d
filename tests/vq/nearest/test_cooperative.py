"""This folder's TestByEveryMethod classes again, on the newer lavapipe, which has cooperative matrices."""

from pathlib import Path

import pytest

from tests.environments import NO_OTHER_PLUGINS, newer_lavapipe, run_python, validation, validation_messages

FILES = [Path(__file__).with_name(f"test_{name}.py") for name in ("assign", "search", "tracker")]
EVERY = "TestByEveryMethod or expected_method"
# Each of these compiles screens of its own, or runs long.
COSTLY = "cosine or dot or 16411 or 6011 or test_case or tiled_case or any_data or rows_in_bands or ends_of_float32"
CHECKED = "builtin_check and f32 or rows_in_bands or expected_method"


@pytest.mark.parametrize(
    ("chosen", "checked"),
    [
        pytest.param(f"not ({COSTLY})", "0", id="l2"),
        pytest.param(COSTLY, "0", id="the rest", marks=pytest.mark.exhaustive),
        pytest.param(CHECKED, "1", id="checked", marks=pytest.mark.exhaustive),
    ],
)
def test_cooperative_matrices(tmp_path, chosen, checked):
    env = newer_lavapipe() | validation(tmp_path) | {"HOSTRT_CHECKED": checked, "EXPECTED_METHOD": "cooperative_8"}
    selection = "-m", "", "-k", f"vulkan and ({EVERY}) and ({chosen})"
    result = run_python("-m", "pytest", *FILES, "-qxs", *selection, env=env | NO_OTHER_PLUGINS)
    assert result.returncode == 0, result.stdout + result.stderr
    assert not validation_messages(result.stdout)
