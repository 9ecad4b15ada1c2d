"""The runtime under the Khronos validation layer, with synchronization validation."""

import pytest

from tests.environments import newer_lavapipe, run_script, validation, validation_messages

# The stages between which barriers are taken out.
FAULTS = {
    "dispatch": ("vulkan", "COMPUTE", "COMPUTE"),
    "upload": ("vulkan", "TRANSFER", "COMPUTE"),
    "download": ("vulkan", "COMPUTE", "TRANSFER"),
    "kompute": ("kompute", "COMPUTE", "COMPUTE"),
}


@pytest.mark.parametrize(
    ("backend_name", "driver"),
    [
        pytest.param("vulkan", dict, id="vulkan-default"),
        pytest.param("kompute", newer_lavapipe, id="kompute-newer"),
        pytest.param("kompute", dict, id="kompute-default", marks=pytest.mark.exhaustive),
        pytest.param("vulkan", newer_lavapipe, id="vulkan-newer", marks=pytest.mark.exhaustive),
    ],
)
def test_the_layer_reports_nothing(backend_name, driver, tmp_path):
    code = f"from tests.runtime.workload import everything; everything({backend_name!r})"
    output = run_script(code, env=driver() | validation(tmp_path))
    assert validation_messages(output) == []
    assert "screened by portable" in output
    if driver is newer_lavapipe:
        assert "screened by cooperative_8" in output


def test_profiling_adds_no_message(backend, tmp_path):
    output = run_script(f"from tests.runtime.workload import profiling; profiling({backend!r})", validation(tmp_path))
    assert validation_messages(output) == []


@pytest.mark.parametrize(("backend_name", "source", "target"), FAULTS.values(), ids=FAULTS)
def test_the_layer_catches_a_removed_barrier(backend_name, source, target, tmp_path):
    code = f"""
        from hostrt.backends.vulkan import hazards
        from tests.runtime.support import held_back, mix, open_device, words

        def access(self, stage, *rest, real=hazards.Hazards.access):
            return real(self, stage, *rest) & ~(hazards.{source} * (stage == hazards.{target}))

        hazards.Hazards.access = access
        with open_device({backend_name!r}, staged=True) as device:
            with held_back(device):  # which keeps it all in one batch
                source = device.tensor(words(8))  # held, since reusing its buffer would also order the work
                mix(mix(source)).numpy()
    """
    assert any("SYNC-HAZARD" in line for line in validation_messages(run_script(code, validation(tmp_path))))
