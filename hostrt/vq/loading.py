"""Reading the file that a model's `save` wrote."""

import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import safetensors

from hostrt.errors import ArgumentError
from hostrt.vq.codebook.model import Codebook
from hostrt.vq.model import HEADER_KEY, Model, check_version, restore


def load(path: str | os.PathLike[str]) -> Any:
    """The KMeans, Codebook, ResidualQuantizer or ProductQuantizer that was saved to `path`.

    The file holds only numbers and JSON, so loading it runs no code. It needs no device.
    """
    name = os.fspath(path)
    with open(name, "rb"):  # for Python's own errors, which name the file
        pass
    try:
        with safetensors.safe_open(name, "numpy") as file:
            header = json.loads((file.metadata() or {})[HEADER_KEY])
            check_version("it", header["version"])
            arrays = {key: file.get_tensor(key) for key in list(file.keys())}
        if header["version"] == 1 and arrays.get("codes", np.float32()).dtype == np.float64:
            raise ValueError("codes must be float32 in version 1, got float64")
        return restore(_classes(), header, arrays)
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError, RecursionError) as error:
        cause = f"its header lacks {error}" if isinstance(error, KeyError) else error
        raise ArgumentError(f"load: cannot read {name} as a hostrt codebook: {cause}") from None


def _classes() -> Iterator[type[Model]]:
    yield Codebook
    # Only these need scikit-learn.
    from hostrt.vq.kmeans.model import KMeans
    from hostrt.vq.quantizers.models import ProductQuantizer, ResidualQuantizer

    yield from (KMeans, ResidualQuantizer, ProductQuantizer)
