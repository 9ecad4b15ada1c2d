"""Between arrays and DLPack's capsules, bfloat16 included."""

import ctypes
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

CPU, CUDA = 1, 2
_HOST_DEVICES = (CPU, 3, 11)  # with memory pinned for CUDA and ROCm
_UNSIGNED, _BFLOAT = 1, 4
# A DLManagedTensorVersioned has its version, context, deleter and flags before the DLTensor.
_VERSIONED_START = 16 + 2 * ctypes.sizeof(ctypes.c_void_p)
_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """A DLTensor, as far as its element type."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


def is_cuda_tensor(value: object) -> bool:
    """Whether it is one of PyTorch's, which this does not import."""
    kind = getattr(sys.modules.get("torch"), "Tensor", None)
    return kind is not None and isinstance(value, kind) and bool(value.is_cuda)


def capsule_of(array: NDArray[Any], device: tuple[int, ...], max_version: tuple[int, int] | None = None) -> Any:
    """NumPy makes it, without reading the memory. Its deleter is safe in any thread, and while Python exits.

    Only a capsule with a version can say that its memory may be written.
    """
    is_bfloat = array.dtype.name == "bfloat16"
    export = (array.view(np.uint16) if is_bfloat else array).__dlpack__
    if _HAS_VERSIONS and max_version and max_version[0] >= 1:
        capsule = export(max_version=max_version)
        header = _Header.from_address(_capsule_pointer(capsule, b"dltensor_versioned") + _VERSIONED_START)
    else:
        capsule = export()
        header = _Header.from_address(_capsule_pointer(capsule, b"dltensor"))
    header.device[:], header.code = device, _BFLOAT if is_bfloat else header.code
    return capsule


def from_dlpack(data: Any) -> NDArray[Any]:
    """An array over the memory of `data`."""
    if hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] not in _HOST_DEVICES:
        raise ValueError("move it to the CPU first, or give a CUDA tensor of PyTorch's to Device.tensor")
    if hasattr(data, "resolve_neg"):  # PyTorch exports a lazily negated tensor without its sign
        data = data.resolve_neg().resolve_conj()
    try:
        return np.from_dlpack(data)
    except (BufferError, RuntimeError):
        # NumPy knows no bfloat16, but takes the same bits as integers.
        capsule = data.__dlpack__()
        header = _Header.from_address(_capsule_pointer(capsule, b"dltensor"))
        if (header.code, header.bits) != (_BFLOAT, 16):
            raise
        header.code = _UNSIGNED
        import ml_dtypes  # which is slow to load

        exported = SimpleNamespace(__dlpack__=lambda **_: capsule)
        return np.asarray(np.from_dlpack(exported).view(ml_dtypes.bfloat16))
