"""What the trained classes share: their parameters, their pickles and their file."""

import hashlib
import inspect
import json
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import safetensors.numpy

from hostrt.errors import ArgumentError, check_version
from hostrt.files import write_atomically
from hostrt.operators.arguments import Array
from hostrt.runtime.host_arrays import as_array

# One metadata entry holds the whole header: safetensors would write several in any order.
HEADER_KEY = "hostrt.vq"
VERSION = 3
_KINDS = ("Codebook", "KMeans", "ProductQuantizer", "ResidualQuantizer", "ScalarQuantizer")
# The lists of text in a header, and the attributes that they come from.
_NAMES = {"feature_names": "feature_names_in_", "column_labels": "column_labels_"}


class NotFittedError(ArgumentError, AttributeError):
    """A model was used before it had seen any data."""


class Model(ABC):
    """A set of trained codes."""

    _KIND: ClassVar[str]  # its name in a file

    @abstractmethod
    def _export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The constructor's arguments as JSON values, and the trained arrays."""

    @abstractmethod
    def _restore(self, arrays: Mapping[str, Any]) -> None:
        """Check and take the arrays that `_export` gave."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file for `vq.load`. An interrupted save leaves the old file as it was."""
        fields, contiguous = exported(self)
        try:
            header = json.dumps(fields | {"checksum": _checksum(fields, contiguous)}, sort_keys=True)
            restored(json.loads(header), contiguous)
        except (ValueError, TypeError) as error:
            raise ArgumentError(f"{self._KIND}: cannot save a model that would not load: {error}") from None
        write_atomically(Path(path), safetensors.numpy.save(contiguous, {HEADER_KEY: header}))

    def __getstate__(self) -> dict[str, Any]:
        return {"version": VERSION, "attributes": dict(vars(self))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of hostrt 0.1 is the attributes alone. A parameter that is newer than a pickle gets its default."""
        check_version(f"this pickle of a {self._KIND}", state.get("version", 1), VERSION)
        declared = inspect.signature(type(self)).parameters.values()
        defaults = {each.name: each.default for each in declared if each.default is not each.empty}
        vars(self).update(defaults | (state["attributes"] if "version" in state else state))

    def __repr__(self) -> str:
        declared = inspect.signature(type(self)).parameters
        shown = (
            f"{name}={'array(...)' if isinstance(value, np.ndarray) else repr(value)}"
            for name, value in parameters_of(self).items()
            if repr(value) != repr(declared[name].default)
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def exported(model: Model) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header of its file, with no checksum, and the arrays. `restored` is the reverse."""
    parameters, arrays = model._export()
    fields = {"version": VERSION, "kind": model._KIND, "parameters": parameters}
    for key, attribute in _NAMES.items():
        if hasattr(model, attribute):
            fields[key] = list(map(str, getattr(model, attribute)))
    return fields, {name: np.asarray(array, order="C") for name, array in arrays.items()}


def parameters_of(model: Model) -> dict[str, Any]:
    return {name: getattr(model, name) for name in inspect.signature(type(model)).parameters}


def load(path: str | os.PathLike[str]) -> Any:
    """The KMeans, Codebook, quantizer or Index that was saved to `path`.

    The file holds only numbers and JSON, so loading it runs no code. It needs no device.
    """
    name = os.fspath(path)
    open(name, "rb").close()  # for Python's own errors, which name the file
    try:
        with safetensors.safe_open(name, "numpy") as file:
            header = json.loads((file.metadata() or {})[HEADER_KEY])
            if header["kind"] == "Index":
                return sys.modules["hostrt.vq"].Index.from_file(name)
            check_version("it", header["version"], VERSION)
            arrays = {key: file.get_tensor(key) for key in list(file.keys())}
        if header["version"] == 1 and arrays.get("codes", np.float32()).dtype == np.float64:
            raise ValueError("codes must be float32 in version 1, got float64")
        return restored(header, arrays)
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError, RecursionError) as error:
        cause = f"its header lacks {error}" if isinstance(error, KeyError) else error
        if isinstance(error, safetensors.SafetensorError):
            cause = f"it is cut short, damaged, or not a safetensors file ({error})"
        raise ArgumentError(f"load: cannot read {name} as a hostrt codebook or index: {cause}") from None


def restored(header: Any, arrays: Mapping[str, Any]) -> Any:
    """The model of a file. As a pickle does, a file names its class by what `hostrt.vq` calls it."""
    if header["kind"] not in _KINDS or header["version"] not in range(1, VERSION + 1):
        raise ValueError(f"there is no {header['kind']!r} of version {header['version']}")
    model = getattr(sys.modules["hostrt.vq"], header["kind"])(**header["parameters"])
    model._restore(arrays)
    fields = {key: value for key, value in header.items() if key != "checksum"}
    # A file need not have a checksum, so an unknown key may be one whose name was damaged.
    if unknown := fields.keys() - {"version", "kind", "parameters", *_NAMES}:
        raise ValueError(f"it is damaged: its header has the unknown key {min(unknown)!r}")
    if "checksum" in header and header["checksum"] != _checksum(fields, arrays):
        raise ValueError("it is damaged: its checksum does not match its content")
    for key in _NAMES.keys() & header.keys():
        vars(model)[_NAMES[key]] = np.array(list(map(str, header[key])), object)
    return model


def _checksum(fields: Mapping[str, Any], arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(fields, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode() + array.tobytes())
    return digest.hexdigest()


def stored_array(
    arrays: Mapping[str, Any], name: str, dtype: Any, shape: tuple[int | None, ...], is_finite: bool = True
) -> Array:
    """A checked copy of one array of a model's state. None stands for any size, or for float32 or float64."""
    if name not in arrays:
        raise ArgumentError(f"the state must hold {name!r}, got only {sorted(arrays)}")
    array = as_array(arrays[name], name)
    fits = array.ndim == len(shape) and all(size in (None, got) for size, got in zip(shape, array.shape, strict=True))
    dtype = dtype or (np.float64 if array.dtype == np.float64 else np.float32)
    if array.dtype != dtype or not fits:
        raise ArgumentError(f"{name} must be {np.dtype(dtype)} of shape {shape}, got {array.dtype} of {array.shape}")
    if is_finite and not np.isfinite(array).all():
        raise ArgumentError(f"{name} must be finite, got NaN or inf")
    return array.copy()
