"""The runtime under the Khronos validation layer, with synchronization validation."""

import pytest

from tests.environments import newer_lavapipe, run_script, validation, validation_messages

# kp never resets its timestamp queries. Debian 12's layer has another name for that message.
ALLOWED_WHILE_PROFILING = {"kompute": ("VUID-vkCmdWriteTimestamp-None-00830", "DrawState-QueryNotReset"), "vulkan": ()}
FAULTS = {
    "dispatch": ("vulkan", "hazards.Hazards.access = without(hazards.COMPUTE, hazards.COMPUTE)"),
    "upload": ("vulkan", "hazards.Hazards.access = without(hazards.TRANSFER, hazards.COMPUTE)"),
    "download": ("vulkan", "hazards.Hazards.access = without(hazards.COMPUTE, hazards.TRANSFER)"),
    "submission": ("kompute", "kompute._Submission.admits = lambda *_: True"),
}


@pytest.mark.parametrize("driver", [dict, newer_lavapipe], ids=["default", "newer"])
def test_the_layer_reports_nothing(backend, driver, tmp_path):
    code = f"from tests.runtime.workload import everything; everything({backend!r})"
    output = run_script(code, env=driver() | validation(tmp_path))
    assert validation_messages(output) == []
    assert "scanned by portable" in output
    if driver is newer_lavapipe:
        assert ("scanned by cooperative_8" in output) == (backend == "vulkan")


def test_profiling_adds_only_the_message_that_kp_causes(backend, tmp_path):
    output = run_script(f"from tests.runtime.workload import profiling; profiling({backend!r})", validation(tmp_path))
    allowed = ALLOWED_WHILE_PROFILING[backend]
    assert [line for line in validation_messages(output) if not any(name in line for name in allowed)] == []


@pytest.mark.parametrize(("backend_name", "fault"), FAULTS.values(), ids=FAULTS)
def test_the_layer_catches_a_removed_barrier(backend_name, fault, tmp_path):
    code = f"""
        from hostrt.backends.kompute import backend as kompute
        from hostrt.backends import hazards
        from tests.runtime.support import mix, open_device, words

        def without(source, target, access=hazards.Hazards.access):
            return lambda self, stage, *rest: access(self, stage, *rest) & ~(source * (stage == target))

        {fault}
        with open_device({backend_name!r}, staged={backend_name == "vulkan"}) as device:
            with device._guard:  # which keeps it all in one batch
                source = device.tensor(words(8))  # held, since reusing its buffer would also order the work
                mix(mix(source)).numpy()
    """
    assert any("SYNC-HAZARD" in line for line in validation_messages(run_script(code, validation(tmp_path))))
