"""`vq.assign` beside PyTorch's `addmm` plus `argmin`, in float32 and in float16, and beside FlashLib.

hostrt's time covers every pass from float32 input, and FlashLib's its casts to float16. PyTorch is given its casts and
the codes' norms for free.
"""

import importlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from hostrt import vq
from hostrt.bench.timing import Record, optional_module, race
from hostrt.bench.vq_data import KINDS, SUITE, WIDE, WIDTHS, Shape, make_data, shrunk
from hostrt.operators.arguments import Array
from hostrt.runtime import Device
from hostrt.testing.references.vq_search import assert_nearest

PEERS = {"torch f32": "float32", "torch f16": "float16"}
# Rows x codes x values that NumPy checks of each result. PyTorch, if it is there, checks every row.
SAMPLE_WORK = 2**25
CHECKED_SCORES = 2**27
# A peer that is wrong more often than this is not doing the same job.
MAX_PEER_ERRORS = 0.05


def measure(devices: Sequence[Device], torch: Any = None, shrink: int = 1) -> Iterator[Record]:
    """A record for each shape and kind of data. "wrong" has the share of rows for which a peer picks another code."""
    return (_measure(devices, torch, shape, kind) for shape in shrunk(SUITE + WIDE, shrink) for kind in KINDS)


def measure_widths(devices: Sequence[Device], torch: Any = None, shrink: int = 1) -> Iterator[Record]:
    """The same for one size at many widths, on normal data."""
    return (_measure(devices, torch, shape, "normal") for shape in shrunk(WIDTHS, shrink))


def _measure(devices: Sequence[Device], torch: Any, shape: Shape, kind: str) -> Record:
    x, codebook = make_data(shape, kind)
    ours = {device: partial(vq.assign, device.tensor(x), device.tensor(codebook)) for device in devices}
    for call in ours.values():
        exact = call().numpy()
        check_assignment(torch, x, codebook, exact)
    peers = _peers(torch, x, codebook) if torch else {}
    wrong = {name: float(np.mean(call().cpu().numpy() != exact)) for name, call in peers.items()}
    if max(wrong.values(), default=0) > MAX_PEER_ERRORS:
        raise AssertionError(f"a peer's assignment is wrong for too many rows: {wrong}")
    times = race(ours, torch, peers)
    if torch:
        torch.cuda.empty_cache()  # its matrix of scores takes gigabytes that Vulkan may need
    return {**shape._asdict(), "data": kind, "times": times, "wrong": wrong}


def check_assignment(torch: Any, x: Array, codebook: Array, indices: Array) -> None:
    sample = np.linspace(0, len(x) - 1, min(SAMPLE_WORK // codebook.size, len(x)), dtype=int)
    assert_nearest(x[sample], codebook, "l2", indices[sample])
    if torch is None:
        return
    codes, step = torch.from_numpy(codebook).cuda().double(), CHECKED_SCORES // len(codebook)
    norms = codes.square().sum(1)
    for first in range(0, len(x), step):
        rows, chosen = x[first : first + step], indices[first : first + step]
        nearest = addmm_argmin(torch, torch.from_numpy(rows).cuda().double(), codes, norms).cpu().numpy()
        if (differing := nearest != chosen).any():
            assert_nearest(rows[differing][:64], codebook, "l2", chosen[differing][:64])


def addmm_argmin(torch: Any, rows: Any, codes: Any, norms: Any) -> Any:
    return torch.addmm(norms, rows, codes.T, alpha=-2).argmin(1)


def _peers(torch: Any, x: Array, codebook: Array) -> dict[str, Any]:
    peers, (rows, codes) = dict[str, Any](), (torch.from_numpy(each).cuda() for each in (x, codebook))
    for name, dtype in PEERS.items():
        cast_rows, cast_codes = (each.to(getattr(torch, dtype)) for each in (rows, codes))
        peers[name] = partial(addmm_argmin, torch, cast_rows, cast_codes, cast_codes.square().sum(1))
    if optional_module("flashlib"):
        assign = importlib.import_module("flashlib.primitives.kmeans").euclid_assign_triton
        peers["flashlib"] = lambda: assign(rows.half()[None], codes.half()[None])[0]
    return peers
