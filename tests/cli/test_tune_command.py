"""`hostrt tune` for the operators. The clock is a stand-in, by which any change from the default is a gain."""

import dataclasses
import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt import nn, vq
from hostrt.cli import main
from hostrt.nn.methods import choice
from hostrt.operators import tuning
from hostrt.runtime.tuning import race

IMAGES = np.random.default_rng(0).standard_normal((3, 16, 32, 32), np.float32)


@pytest.fixture
def tune(tmp_path, monkeypatch, capsys):
    def two_of_each(device, configurations, prepare, deadline):
        order = []
        monkeypatch.setattr(race, "_seconds", lambda _, work, **__: 1 / len(order) ** (work is not order[0]))
        noted = lambda trial: order.append(prepare(trial)) or order[-1]  # noqa: E731
        return race.race(device, itertools.islice(configurations, 2), noted, deadline)

    def run(words, status=0):
        assert main(["tune", *words.split(), "--backend", "vulkan", "--quiet"]) == status
        return " ".join("".join(capsys.readouterr()).split())

    monkeypatch.setenv("HOSTRT_CACHE", str(tmp_path))
    monkeypatch.setattr(tuning, "race", two_of_each)
    return run


def observed(call, *arrays):
    with hostrt.Device("vulkan") as device, device.profile() as profile:
        result = call(*map(device.tensor, arrays)).numpy()
    return result, [(each.kernel.label, each.constants) for each in profile.events]


@pytest.mark.parametrize("operator", ["max_pool2d", "avg_pool2d"])
def test_pooling_changes_its_kernel_and_not_its_bits(tune, operator):
    def call(x):
        return getattr(nn, operator)(x, 3, 1, 1)

    before, kernels = observed(call, IMAGES)
    output = tune(f"{operator} x=3,16,32,32 kernel_size=3 stride=1 padding=1")
    assert f"{operator}_backward 3x16x32x32 f32 kernel_size=3" in output
    assert "2.00x" in output
    after, tuned_kernels = observed(call, IMAGES)
    assert tuned_kernels != kernels
    assert after.tobytes() == before.tobytes()
    assert observed(call, np.tile(IMAGES, (4, 1, 1, 1)))[1] == kernels


def test_a_configuration_that_changes_the_bits_is_never_stored(tune, monkeypatch):
    def wrongly(problem, info, answer, real=choice._call_of):
        return real(
            dataclasses.replace(problem, divisor_override=7 * (answer != first.setdefault(problem, answer))),
            info,
            answer,
        )

    first = {}
    monkeypatch.setattr(choice, "_call_of", wrongly)
    output = tune("avg_pool2d x=3,16,32,32 kernel_size=3 stride=1 padding=1")
    assert output.count("1.00x the default") == 2


def test_a_configuration_that_writes_nothing_does_not_pass_on_the_defaults_results(tmp_path, monkeypatch):
    def call():
        result = device.empty(4, "u32")  # which is the memory of the last one
        if not tuning.tuned(device.info, lambda: choice, lambda settings: settings["is_lazy"]):
            device.dispatch("fill_words", result=result, count=4, value=7)
        return result

    monkeypatch.setenv("HOSTRT_CACHE", str(tmp_path))
    choice = tuning.Tunable("key", {"is_lazy": False}, lambda: [{"is_lazy": True}])
    with hostrt.Device("vulkan", checked=False) as device:
        _, trials = tuning.tune_one(device, choice, [call], float("inf"))
    assert [trial.dropped for trial in trials] == [None, "its bits differ from the default's"]


def test_assignment(tune):
    x, codes = IMAGES.reshape(-1, 16), IMAGES[0].reshape(-1, 16)[:200]
    before, kernels = observed(vq.assign, x, codes)
    assert "2.00x direct" in tune("assign x=3072,16 codebook=200,16")
    after, tuned_kernels = observed(vq.assign, x, codes)
    assert len(tuned_kernels) < len(kernels)
    assert_array_equal(after, before)
    assert len(observed(vq.assign, x, codes[:199])[1]) == len(kernels)


def test_the_common_cases_keep_to_a_budget(tune):
    output = tune("--budget 0")
    assert "max_pool2d 1x64x112x112 f32" in output
    assert output.count("not tried within the budget") == 7


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("max_pool2d kernel_size=2", "needs a shape for x"),
        ("max_pool2d x=1,2,8,8", "kernel_size"),
        ("max_pool2d x=1,2,8,8 kernel_size=nine", "kernel_size must hold"),
        ("max_pool2d x=99999,99999,99,99 kernel_size=2", "too large"),
        ("--budget -1", "budget must be"),
        ("max_pol2d", "no kernel is named"),
    ],
)
def test_a_mistake(tune, words, message):
    assert message in tune(words, status=1)
