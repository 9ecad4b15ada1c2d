"""`vq.assign` beside PyTorch's `addmm` plus `argmin`, in float32 and in float16, and beside FlashLib.

hostrt's time covers every pass from float32 input, and FlashLib's its casts to float16. PyTorch is given its casts and
the codes' norms for free.
"""

from typing import Any

import numpy as np

from hostrt import vq
from hostrt.bench.timing import Bench, Record, on_host
from hostrt.integers import spans
from hostrt.operators.arguments import Array
from hostrt.testing.references.vq_search import assert_nearest

# Rows x codes x values that NumPy checks of each result. PyTorch, if it is there, checks every row.
SAMPLE_WORK = 2**25
CHECKED_SCORES = 2**27
# A peer that is wrong more often than this is not doing the same job.
MAX_PEER_ERRORS = 0.05


def measure(bench: Bench, x: Array, codebook: Array) -> Record:
    """Under "wrong" is the share of rows for which a peer picks another code."""
    ours = bench.ours(vq.assign, x, codebook)
    for call in ours.values():
        check_assignment(bench, x, codebook, exact := call().numpy())
    peers = _peers(bench, *bench.cuda(x, codebook)) if bench.torch else {}
    wrong = wrong_shares({name: call() for name, call in peers.items()}, exact)
    return {"times": bench.race(ours | peers), "wrong": wrong}


def check_assignment(bench: Bench, x: Array, codebook: Array, indices: Array) -> None:
    sample = np.linspace(0, len(x) - 1, min(SAMPLE_WORK // codebook.size, len(x)), dtype=int)
    assert_nearest(x[sample], codebook, "l2", indices[sample])
    if not bench.torch:
        return
    codes = bench.cuda(codebook)[0].double()
    for span in spans(len(x), CHECKED_SCORES // len(codebook)):
        rows, chosen = x[span], indices[span]
        if (differing := on_host(scores(bench.cuda(rows)[0].double(), codes).argmin(1)) != chosen).any():
            assert_nearest(rows[differing][:64], codebook, "l2", chosen[differing][:64])


def wrong_shares(results: dict[str, Any], exact: Array) -> dict[str, float]:
    wrong = {name: float(np.mean(on_host(indices) != exact)) for name, indices in results.items()}
    if max(wrong.values(), default=0) > MAX_PEER_ERRORS:
        raise AssertionError(f"a peer's assignment is wrong for too many rows: {wrong}")
    return wrong


def scores(rows: Any, codes: Any, norms: Any = None) -> Any:
    """In PyTorch: squared distances, less each row's own squared length."""
    return (codes.square().sum(1) if norms is None else norms).addmm(rows, codes.T, alpha=-2)


def _peers(bench: Bench, rows: Any, codes: Any) -> dict[str, Any]:
    def in_torch(rows: Any, codes: Any) -> Any:
        norms = codes.square().sum(1)
        return lambda: scores(rows, codes, norms).argmin(1)

    peers = {"torch f32": in_torch(rows, codes), "torch f16": in_torch(rows.half(), codes.half())}
    if flashlib := bench.library("flashlib.primitives.kmeans"):
        peers["flashlib"] = lambda: flashlib.euclid_assign_triton(rows.half()[None], codes.half()[None])[0]
    return peers
