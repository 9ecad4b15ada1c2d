"""`dev.autotune`. Where a test needs a winner, the clock is a stand-in that charges for a kernel's wasted turns."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt.cli import main
from hostrt.runtime.tuning import race
from tests.environments import ROOT
from tests.snippets import snippet

SAMPLES = ROOT / "tests" / "kernels" / "tuning"
VALUES = np.arange(1, 1001, dtype="f4")


@pytest.fixture(scope="module")
def samples():
    return hostrt.compile(SAMPLES)


@pytest.fixture
def cache(tmp_path, monkeypatch, samples):
    monkeypatch.setenv("HOSTRT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def dev(backend, samples, cache, monkeypatch):
    def cost(device, work):
        with device.profile() as profile:
            work()()
        constants = profile.events[-1].constants
        return constants.get("waste", 3000) + constants.get("group", 64) / 32 - 1000 * constants.get("flaw", 0)

    monkeypatch.setattr(race, "_once", cost)
    monkeypatch.setattr(race, "MAX_RUNS", 1)
    with hostrt.Device(backend, registry=samples, checked=False) as device:
        yield device


def used(device, kernel, count=1000, **constants):
    with device.profile() as profile:
        assert_array_equal(device.call(kernel, source=np.ones(count), **constants), np.ones(count))
    return profile.events[-1].kernel.variant, dict(profile.events[-1].constants)


def test_the_winner_is_used_for_the_call_that_it_was_checked_on(dev):
    default, source, totals = used(dev, "accumulate"), dev.tensor(VALUES), dev.tensor(-VALUES)
    best = dev.autotune("accumulate", source=source, totals=totals)
    assert best == {"waste": 1, "group": 32}
    assert_array_equal(totals.numpy(), -VALUES)
    assert [each.configuration.constants["group"] for each in best.trials if each.skipped] == [65536] * 3
    assert used(dev, "accumulate") == used(dev, dev.registry.find("accumulate")) == ("generic", best)
    assert used(dev, "accumulate", 100) == used(dev, "accumulate", 1001) == default
    assert used(dev, "accumulate", waste=1500) == ("generic", {"waste": 1500, "group": 64})
    with hostrt.Device(dev.backend, registry=dev.registry) as other:
        assert used(other, "accumulate") == ("generic", best)
        other.info = replace(other.info, driver="another")
        assert used(other, "accumulate") == default


def wasteful(body, marks=""):
    """Its configuration with no waste wins, unless it is dropped."""
    return snippet(
        '[tune("0, 9")] [SpecializationConstant] const uint waste = 9;'
        f'[shape("n")] StructuredBuffer<float> x; {marks} [shape("n")] RWStructuredBuffer<float> y;',
        body,
        "uniform uint n, uniform float gain",
        '[grid("n")]',
    )


def test_a_winner_serves_no_other_scalars_or_launches(dev):
    def waste(threads=None, **arguments):
        with dev.profile() as profile:
            dev.call(kernel, threads, x=x, **arguments)
        return profile.events[-1].constants["waste"]

    kernel, x = wasteful("y[id.x] = x[id.x] * (waste == 0 ? 1 : gain);"), dev.tensor(VALUES)
    assert dev.autotune(kernel, x=x, gain=1) == {"waste": 0}
    assert waste(gain=1.0) == waste(gain=np.float32(1), n=1000) == waste(gain=1, y=dev.empty(1000)) == 0
    assert waste(gain=1.5) == waste(gain=hostrt.Variable("gain", 1)) == waste(999, gain=1) == 9


@pytest.mark.parametrize(
    "body",
    [
        "if (waste != 0 || x[id.x] > 500) y[id.x] = max(x[id.x] - 500, 0) * gain;",
        "y[id.x] = x[id.x] * gain + (waste == 0 ? 0 : y[id.x]);",
    ],
    ids=["skips the zeros", "does not accumulate"],
)
def test_a_configuration_that_needs_an_output_of_zeros_is_dropped(dev, body):
    with pytest.warns(UserWarning, match="waste=0: y: .* if it starts with other contents"):
        assert dev.autotune(wasteful(body), x=VALUES, gain=1) == {"waste": 9}


def test_the_tuner_holds_a_kernel_to_overwrites(dev):
    kernel = wasteful("if (id.x + waste >= 1) y[id.x] = x[id.x] * gain;", "[overwrites]")
    with pytest.warns(UserWarning, match=r"waste=0: .*never written: y\[0\]"):
        assert dev.autotune(kernel, x=VALUES, gain=0) == {"waste": 9}
    with pytest.raises(hostrt.KernelFaultError, match=r"never written: y\[0\]"):
        dev.autotune(kernel, x=VALUES, gain=0, waste=0)


def test_a_named_constant_is_fixed(dev):
    assert dev.autotune("accumulate", source=VALUES, group=64) == {"waste": 1}
    assert used(dev, "accumulate", group=64) == ("generic", {"waste": 1, "group": 64})


def test_another_variant_can_win(dev):
    best = dev.autotune("varied", source=VALUES)
    assert (best, best.kernel.variant) == ({"waste": 1}, "quick")
    assert used(dev, "varied") == used(dev, "varied", **best) == used(dev, best.kernel) == ("quick", best)
    assert used(dev, dev.registry.find("varied")) == ("slow", {})


def test_a_recompiled_kernel_starts_untuned(dev, tmp_path):
    dev.autotune("accumulate", source=VALUES)
    (tmp_path / "edited.slang").write_text((SAMPLES / "samples.slang").read_text().replace("state == 2", "state == 4"))
    dev.registry = hostrt.compile(tmp_path / "edited.slang")
    assert used(dev, "accumulate")[1]["waste"] == 3000


@pytest.mark.parametrize(
    "damage", [lambda text: text[:30], lambda text: "[]", lambda text: text.replace('"waste": 1', '"waste": 1500')]
)
def test_a_damaged_store_is_ignored(dev, cache, damage):
    dev.autotune("accumulate", source=VALUES)
    for path in (cache / "tuning").rglob("*.json"):
        assert json.loads(path.read_text())
        path.write_text(damage(path.read_text()))
    with hostrt.Device(dev.backend, registry=dev.registry) as other:
        assert used(other, "accumulate")[1]["waste"] == 3000


def test_a_cache_that_cannot_be_written(dev, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOSTRT_CACHE", str(tmp_path / "file"))
    assert used(dev, "accumulate")[1] != dev.autotune("accumulate", source=VALUES) == used(dev, "accumulate")[1]


def test_wrong_configurations_are_dropped_with_the_reason(dev):
    with pytest.warns(UserWarning, match=r"(?s)flaw=1: totals: 1 of 1000 elements differ.*flaw=2: .*out of bounds"):
        assert dev.autotune("flawed", source=VALUES) == {"flaw": 0}
    with pytest.warns(UserWarning, match="flaw=2"):
        assert dev.autotune("flawed", source=VALUES, atol=1000) == {"flaw": 1}


def test_a_reference_judges_the_default_too(dev):
    with pytest.warns(UserWarning, match="flaw=0: totals: 1 of 1000"):
        best = dev.autotune("flawed", source=VALUES, reference=lambda source, count: source * (source < count))
    assert best == {"flaw": 1}
    with pytest.raises(hostrt.Error, match="no configuration of flawed gives the right output"):
        dev.autotune("flawed", source=VALUES, reference=-VALUES)


def test_a_budget_of_nothing_keeps_the_default(dev):
    best = dev.autotune("accumulate", source=VALUES, budget=0)
    assert (best, best.untried) == ({"waste": 3000, "group": 64}, 8)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"budget": -1}, "budget must be"), ({"rtol": "1"}, "rtol must be"), ({"sauce": 1}, "unknown argument 'sauce'")],
)
def test_bad_arguments(dev, change, message):
    with pytest.raises(hostrt.ArgumentError, match=message):
        dev.autotune("accumulate", source=VALUES, **change)


@pytest.mark.parametrize("checked", [False, "strict"])
def test_by_the_real_clock_with_a_texture_and_a_view(backend, cache, checked, capsys):
    kernel = snippet(
        '[tune("1, 2")] [SpecializationConstant] const uint group = 1;'
        "RWTexture2D<float> picture; RWStructuredBuffer<uint> counts;",
        'picture[id.xy] += 1; InterlockedAdd(counts[0], 1); printf("noise");',
        threads="group",
    )
    with hostrt.Device(backend, checked=checked) as device:
        picture, counts = device.texture([[1.0, 2.0]]), device.zeros(3, "u32")
        best = device.autotune(kernel, 2, picture=picture, counts=counts[1:])
        assert all(0 <= each.seconds < np.inf for each in best.trials)
        assert (len(best.trials), picture.numpy().tolist(), counts.numpy().any()) == (2, [[1, 2]], False)
    assert capsys.readouterr().out == ""


def test_the_profiler_shows_configurations_apart(dev):
    with dev.profile() as profile:
        for waste in (1, 1500, 1):
            dev.dispatch("accumulate", source=dev.zeros(4), totals=dev.empty(4), waste=waste)
    totals = {each.constants["waste"]: each.calls for each in profile.totals if each.kernel.name == "accumulate"}
    assert totals == {1: 2, 1500: 1}
    assert "accumulate (generic, any) waste=1500 group=64" in str(profile)


def test_the_command(dev, tmp_path, capsys):
    np.save(tmp_path / "x.npy", VALUES)
    assert (
        main(["tune", "varied", f"source={tmp_path / 'x.npy'}", "--source", str(SAMPLES), "--backend", dev.backend])
        == 0
    )
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[2].startswith("quick waste=1 ")
    assert lines[2].endswith("x stored")
    assert used(dev, "varied") == ("quick", {"waste": 1})
