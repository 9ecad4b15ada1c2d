"""Fitting a product quantizer, and encoding with each quantizer, on rows that are on the device."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from hostrt import vq
from hostrt.bench.timing import Bench, Record
from hostrt.bench.vq_data import embeddings
from hostrt.operators.arguments import Array
from hostrt.testing.references import vq_search as reference

FITTED_ROWS, ENCODED_ROWS, CODE_DIM = 262_144, 4_000_000, 128
SUBSPACES, CODES, SCALAR_BITS = 32, 256, 4
CHECKED_ROWS = 256


def measure(bench: Bench) -> Iterator[Record]:
    """A fit's "inertia" is its mean squared error, as a share of the variance."""
    rows = max(ENCODED_ROWS // bench.shrink, 4 * CODES)
    fitted = min(max(FITTED_ROWS // bench.shrink, 4 * CODES), rows)
    fits, products, scalars, errors = dict[str, Any](), dict[str, Any](), dict[str, Any](), {}
    for device in bench.devices:
        name, x = device.backend, embeddings(device, rows, CODE_DIM)
        product, scalar = vq.ProductQuantizer(SUBSPACES, CODES, random_state=0), vq.ScalarQuantizer(SCALAR_BITS)
        fits[name] = partial(product.fit, x[:fitted].copy())
        products[name] = partial(fits[name]().encode, x, "uint8", check_finite=False)
        scalars[name] = partial(scalar.fit(x[:fitted]).encode, x)
        checked = slice(None, None, max(rows // CHECKED_ROWS, 1))
        sample, codes = x[checked].numpy(), products[name]()[checked].numpy()
        for columns, codebook, own in zip(np.hsplit(sample, SUBSPACES), product.codebooks_, codes.T, strict=True):
            reference.assert_nearest(columns, codebook, "l2", own.astype(np.int32))
        errors[name] = _error(sample, product.decode(codes), math.log2(CODES) * SUBSPACES / CODE_DIM)
        _error(sample, scalar.decode(scalars[name]()[checked]).numpy(), SCALAR_BITS)
    yield {"row": "product fit", "shape": (fitted, CODE_DIM), "times": bench.race(fits, queued=1), "inertia": errors}
    yield {"row": "product encode", "shape": (rows, CODE_DIM), "times": bench.race(products)}
    yield {"row": "scalar encode", "shape": (rows, CODE_DIM), "times": bench.race(scalars)}


def _error(rows: Array, decoded: Array, bits: float) -> float:
    """With so many bits a value, no code leaves less than 4**-bits of normal data's variance. Ours come near that."""
    limit = (2 + bits / 2) * 4**-bits
    share = float(np.square(decoded - rows).mean() / rows.var(axis=0).mean())
    if not share <= limit:
        raise AssertionError(f"the codes leave {share:.3g} of the variance, expected at most {limit:.3g}")
    return share
