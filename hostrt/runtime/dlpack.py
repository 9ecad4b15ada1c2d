"""Viewing a DLPack producer's host memory as an array, bfloat16 included."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

_HOST_DEVICES = (1, 3, 11)  # the CPU, and memory pinned for CUDA and ROCm
_UNSIGNED, _BFLOAT = 1, 4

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


class _Exported:
    """A producer of one capsule that has already been made."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule


def from_dlpack(data: Any) -> NDArray[Any]:
    """An array over the memory of `data`."""
    if hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] not in _HOST_DEVICES:
        raise ValueError("move it to the CPU first")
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

        array: NDArray[Any] = np.from_dlpack(_Exported(capsule)).view(ml_dtypes.bfloat16)
        return array
