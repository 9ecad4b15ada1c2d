"""`vq.ema_update` beside PyTorch's `index_add_` plus `bincount`.

PyTorch's side only gathers the sums and counts, while hostrt's also blends them into the state.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt import vq
from hostrt.bench.timing import Call, Record, race
from hostrt.bench.vq_data import KINDS, SUITE, make_data, shrunk
from hostrt.compare import assert_matches
from hostrt.runtime import Device

DECAY = 0.99
Array = NDArray[Any]


def measure(devices: Sequence[Device], torch: Any = None, shrink: int = 1) -> Iterator[Record]:
    """A record for each shape and kind of data."""
    for shape in shrunk(SUITE, shrink):
        for kind in KINDS:
            x, codebook = make_data(shape, kind)
            with devices[-1].as_default():
                indices = vq.assign(x, codebook)
            counts, sums = exact_statistics(x, indices, shape.num_codes)
            inputs = x, indices, codebook, np.ones(shape.num_codes, np.float32)
            ours = {device: partial(vq.ema_update, *map(device.tensor, inputs), decay=DECAY) for device in devices}
            for update in ours.values():
                check_update(update(), codebook, counts, sums)
            peers = {"torch": _checked_peer(torch, x, indices, counts, sums)} if torch else {}
            yield {**shape._asdict(), "data": kind, "times": race(ours, torch, peers)}


def exact_statistics(x: Array, indices: Array, num_codes: int) -> tuple[Array, Array]:
    counts = np.bincount(indices, minlength=num_codes)
    members = np.split(np.argsort(indices), np.cumsum(counts)[:-1])
    return counts, np.stack([x[rows].sum(axis=0, dtype=np.float64) for rows in members])


def check_update(results: tuple[Any, ...], codebook: Array, counts: Array, sums: Array) -> None:
    decay = float(np.float32(DECAY))
    sizes, blended = decay + (1 - decay) * counts, decay * codebook.astype(np.float64) + (1 - decay) * sums
    for name, actual, expected in zip(
        ("codebook", "embed_sum", "cluster_size"), results, (blended / sizes[:, None], blended, sizes), strict=True
    ):
        assert_matches(actual, expected, name=f"ema_update's {name}")


def _checked_peer(torch: Any, x: Array, indices: Array, counts: Array, sums: Array) -> Call:
    rows, owners = torch.from_numpy(x).cuda(), torch.from_numpy(indices).cuda().long()

    def update() -> tuple[Any, Any]:
        return rows.new_zeros(sums.shape).index_add_(0, owners, rows), torch.bincount(owners, minlength=len(counts))

    peer_sums, peer_counts = (each.cpu().numpy() for each in update())
    assert_matches(peer_counts, counts, name="bincount")
    # Plain float32 sums of a third of a million rows are this far off.
    assert_matches(peer_sums, sums, name="index_add_", rtol=1e-2, atol=1e-2)
    return update
