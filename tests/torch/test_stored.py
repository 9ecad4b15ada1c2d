"""What releases stored opens whole, and what is stored now names nothing private."""

import io
import pickle
import re

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import hostrt.torch as ht
from tests.environments import ROOT
from tests.torch.layers import LAYERS, started
from tests.torch.test_quantize import assert_same_state

pytestmark = pytest.mark.usefixtures("one_dev")

STORED = ROOT / "tests" / "stored"
# How the layers of the samples were made.
MADE = {
    "blank": lambda: ht.VectorQuantize(8, 4),
    "averages": lambda: ht.VectorQuantize(
        8, 4, seed=3, decay=0.5, dead_threshold=0.5, grace_steps=1, commitment_weight=0.7, synchronize=False
    ),
    "image": lambda: ht.VectorQuantize(8, 4, layout="image", normalize=True),
    "learnable": LAYERS["all options"],
    "frozen": lambda: ht.VectorQuantize(8, 4, freeze=True),
    "half": lambda: ht.VectorQuantize(8, 4).bfloat16(),
    "residual": LAYERS["residual"],
    "shared": LAYERS["shared"],
    "reverted": lambda: ht.revert(nn.Sequential(ht.AvgPool1d(1), ht.VectorQuantize(8, 4, decay=0.5))).eval(),
    "reverted residual": lambda: ht.revert(ht.ResidualVQ(2, 8, 4, dropout=0.25)).eval(),
    "converted": lambda: ht.convert(nn.Sequential(nn.Conv2d(2, 2, 1), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1))),
    "same": lambda: ht.MaxPool2d(3, 2, "same"),
}


def samples(suffix="pt"):
    path = STORED / f"torch_e141512.{suffix}"
    return torch.load(path, weights_only=False) if suffix == "pt" else pickle.loads(path.read_bytes())


def assert_computes_as_it_did(module, case):
    assert list(module.state_dict()) == list(case["state"])
    assert_same_state(module.state_dict(), case["state"])
    torch.manual_seed(0)
    result = module(*case["x"])
    assert type(result) is type(case["result"])
    assert_close((result, dict(module.state_dict())), (case["result"], dict(case["after"])))


@pytest.mark.parametrize("suffix", ["pt", "pickle"])
def test_whole_modules(suffix):
    stored = samples(suffix)
    assert len(stored["cases"]) >= 4
    for name, case in stored["cases"].items():
        module, fresh = case["module"], MADE[name]()
        assert [type(each) for each in module.modules()] == [type(each) for each in fresh.modules()]
        assert repr(module) == repr(fresh)
        assert_computes_as_it_did(module, case)
    public = [getattr(ht, name) for name in ht.__all__ if "pool" in name.lower()]
    assert {*map(type, stored["layers"]), *stored["functions"]} == set(public)


@pytest.mark.parametrize("name", MADE)
def test_state_dicts(name):
    case, module = samples()["cases"][name], MADE[name]()
    module.load_state_dict(case["state"])
    assert_computes_as_it_did(module, case)


def test_a_reverted_layer_converts_back_with_its_options():
    case = samples()["cases"]["reverted"]
    old, fresh = ht.convert(case["module"]).train(), ht.convert(MADE["reverted"]()).train()
    fresh.load_state_dict(case["state"])
    assert_close((old(*case["x"]), old[1].codes), (fresh(*case["x"]), fresh[1].codes))


def test_an_operator_keeps_the_name_that_exported_programs_know():
    triple = pickle.loads((STORED / "torch_operator_e141512.pickle").read_bytes())
    assert (triple(torch.ones(2)).tolist(), triple.name()) == ([3, 3], "hostrt::kernel_triple_19add832")


def test_a_new_pickle_names_only_the_package():
    stored = samples() | {"operator": ht.operator}
    modules = set(re.findall(rb"c(hostrt[\w.]*)\n", data := pickle.dumps(stored, 2)))
    assert modules == {b"hostrt.torch"}
    for case in pickle.loads(data)["cases"].values():
        assert_computes_as_it_did(case["module"], case)


def test_allowing_a_class_allows_its_old_and_new_pickles():
    torch.save(layer := started("plain"), file := io.BytesIO())
    classes = [each for name in ht.__all__ if isinstance(each := getattr(ht, name), type)]
    with torch.serialization.safe_globals(classes):
        assert torch.equal(torch.load(io.BytesIO(file.getvalue())).codes, layer.codes)
        assert type(torch.load(STORED / "quantize_092f308.pt")[1]) is ht.VectorQuantize


def test_a_pickle_of_a_later_version_is_refused():
    state = ht.VectorQuantize(8, 4).__getstate__() | {"hostrt_version": 99}
    with pytest.raises(ValueError, match=r"version 99, .* upgrade hostrt"):
        ht.VectorQuantize(8, 4).__setstate__(state)
