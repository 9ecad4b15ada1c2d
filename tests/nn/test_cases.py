"""Inputs of kinds that broke other libraries. `source` is the public report, and answers are PyTorch's in float64."""

import json

import numpy as np
import pytest

import hostrt
from hostrt import nn
from hostrt.compare import assert_matches
from tests.environments import ROOT
from tests.nn.peer import arranged, assert_equals_torch, backward, noise

CASES = json.loads((ROOT / "tests" / "cases" / "pooling.json").read_text())


def having(condition):
    return pytest.mark.parametrize("case", list(filter(condition, CASES)), ids=lambda case: case["id"])


def array(entry, dtype=np.float64):
    return np.array([float(value) for value in entry["values"]]).astype(dtype).reshape(entry["shape"])


@having(lambda case: "output" in case)
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_recorded_answers(dev, case, layout):
    name, options, dtype = case["op"], case["kwargs"], case.get("dtype", "float32")
    x, indices = arranged(arranged(array(case["input"], dtype), layout), case.get("layout")), None
    assert_matches(getattr(nn, name)(x, **options), array(case["output"]))
    if "indices" in case:
        values, indices = getattr(nn, name)(x, **options, return_indices=True)
        assert_matches(values, array(case["output"]))
        assert_matches(indices, array(case["indices"], np.int32))
    if "grad_output" in case:
        gradient = arranged(array(case["grad_output"], dtype), layout)
        assert_matches(backward(name, gradient, x, indices, options), array(case["grad_input"]))


@having(lambda case: "error" in case)
def test_refusals(dev, case):
    with pytest.raises(ValueError, match=f"{case['op']}: .*{case['error']}") as caught:
        getattr(nn, case["op"])(array(case["input"], np.float32), **case["kwargs"])
    assert isinstance(caught.value, hostrt.Error)


@having(lambda case: "output" not in case and "error" not in case)
def test_large_inputs(dev, case):
    assert_equals_torch(case["op"], noise(case["input"]["shape"], seed=case["input"]["random_seed"]), case["kwargs"])
