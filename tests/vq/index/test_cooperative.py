"""The index's scan on the newer lavapipe, which has cooperative matrices."""

import pytest

from tests.environments import newer_lavapipe, run_script, validation, validation_messages

SCRIPT = """
    from hostrt.testing.checks import vq_index
    from hostrt.testing.suite import CheckDevice

    with CheckDevice("vulkan") as device, device.as_default():
        for case in vq_index.CASES[:{count}]:
            vq_index.vq_index(device, *case)
        assert "cooperative_8" in [each.variant for each in device.reached if each.name == "vq_index_scan"]
"""


@pytest.mark.exhaustive
@pytest.mark.parametrize(("count", "checked"), [(3, "0"), (1, "strict")])
def test_the_checks(tmp_path, count, checked):
    env = newer_lavapipe() | validation(tmp_path) | {"HOSTRT_CHECKED": checked}
    assert not validation_messages(run_script(SCRIPT.format(count=count), env, timeout=900))
