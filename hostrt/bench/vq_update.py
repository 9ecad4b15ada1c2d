"""`vq.ema_update` beside PyTorch's `index_add_` plus `bincount`.

PyTorch's side only gathers the sums and counts, while hostrt's also blends them into the state.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt import vq
from hostrt.bench.timing import Timing, time_call, time_torch, warm_up
from hostrt.bench.vq_data import KINDS, make_data, suite
from hostrt.runtime import Device
from hostrt.testing.compare import assert_matches

DECAY = 0.99
Array = NDArray[Any]


def measure(devices: Sequence[Device], torch: Any = None, shrink: int = 1) -> Iterator[dict[str, Any]]:
    """A row for each shape, kind of data and device. Times are in seconds; PyTorch's are None without `torch`."""
    is_warm = False
    for shape in suite(shrink):
        for kind in KINDS:
            x, codebook = make_data(shape, kind)
            with devices[-1].as_default():
                indices = vq.assign(x, codebook)
            counts, sums = _exact_statistics(x, indices, shape.num_codes)
            timings = []
            for device in devices:
                inputs = map(device.tensor, (x, indices, codebook, np.ones(shape.num_codes, np.float32)))
                update = partial(vq.ema_update, *inputs, decay=DECAY)
                _check(update(), codebook, counts, sums)
                if not is_warm:
                    warm_up(update, device.wait)
                    is_warm = True
                timings.append(time_call(device, update))
            peer = _time_peer(torch, x, indices, counts, sums) if torch else None
            for device, timing in zip(devices, timings, strict=True):
                yield {**shape._asdict(), "data": kind, "backend": device.backend, **timing_fields(timing, peer)}


def timing_fields(ours: Timing, peer: Timing | None) -> dict[str, float | None]:
    return {
        "gpu": ours.gpu,
        "wall": ours.wall,
        "torch_gpu": peer.gpu if peer else None,
        "torch_wall": peer.wall if peer else None,
    }


def _exact_statistics(x: Array, indices: Array, num_codes: int) -> tuple[Array, Array]:
    counts = np.bincount(indices, minlength=num_codes)
    members = np.split(np.argsort(indices), np.cumsum(counts)[:-1])
    return counts, np.stack([x[rows].sum(axis=0, dtype=np.float64) for rows in members])


def _check(results: tuple[Any, ...], codebook: Array, counts: Array, sums: Array) -> None:
    decay = float(np.float32(DECAY))
    sizes, blended = decay + (1 - decay) * counts, decay * codebook.astype(np.float64) + (1 - decay) * sums
    for name, actual, expected in zip(
        ("codebook", "embed_sum", "cluster_size"), results, (blended / sizes[:, None], blended, sizes), strict=True
    ):
        assert_matches(actual, expected, name=f"ema_update's {name}")


def _time_peer(torch: Any, x: Array, indices: Array, counts: Array, sums: Array) -> Timing:
    rows, owners = torch.from_numpy(x).cuda(), torch.from_numpy(indices).cuda().long()

    def update() -> tuple[Any, Any]:
        return rows.new_zeros(sums.shape).index_add_(0, owners, rows), torch.bincount(owners, minlength=len(counts))

    peer_sums, peer_counts = (each.cpu().numpy() for each in update())
    assert_matches(peer_counts, counts, name="bincount")
    # Plain float32 sums of a third of a million rows are this far off.
    assert_matches(peer_sums, sums, name="index_add_", rtol=1e-2, atol=1e-2)
    return time_torch(torch, update)
