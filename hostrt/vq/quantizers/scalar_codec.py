"""The codec of a scalar quantizer: a row is mean + 2**exponent * scale * (levels @ rotation)."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from hostrt.backends.protocol import submission_work
from hostrt.errors import ArgumentError
from hostrt.integers import ceil_div, spans
from hostrt.operators import operator
from hostrt.operators.arguments import Array, Operand
from hostrt.operators.batches import batch_rows
from hostrt.operators.kernels import builtin
from hostrt.runtime import Device, Tensor, default_device
from hostrt.vq.arguments import check_shape
from hostrt.vq.frames import PLAIN, Frame
from hostrt.vq.nearest.compact import index_dtype
from hostrt.vq.quantizers.codec import Codec, CodeFormat

SCALE_BYTES, MAX_BITS = 4, 8
# Choosing a row's scale takes about as long as rotating one of this many columns.
SCALE_WORK = 64


class ScalarCodec(Codec):
    """With a float64 mean, the host takes rows into a frame about it, and back. Only then is there an exponent."""

    kind = "scalar"

    def __init__(self, mean: Array, rotation: Array, bits: int, exponent: int = 0) -> None:
        self.mean, self.rotation = np.array(mean), np.array(rotation, order="C")
        self.bits, self.exponent, self.code_bytes = bits, exponent, _code_bytes(len(mean), bits)
        super().__init__(self.code_bytes, len(mean), mean.dtype)
        self._frame = Frame(self.mean, exponent) if self.is_wide else PLAIN

    def __reduce__(self) -> tuple[Any, ...]:
        return ScalarCodec, (self.mean, self.rotation, self.bits, self.exponent)

    @property
    def identity(self) -> Array:
        return np.vstack([np.full((self.row_width, 2), [self.bits, self.exponent]).T, self.mean, self.rotation])

    def format_of(self, operator: str, dtype: DTypeLike | None) -> CodeFormat:
        try:
            is_bytes = dtype is None or index_dtype(operator, dtype, 1) == np.uint8
        except ArgumentError:
            is_bytes = False
        if not is_bytes:
            raise ArgumentError(f"{operator}: dtype must be uint8, since its codes are packed bytes, got {dtype!r}")
        return CodeFormat(np.dtype(np.uint8), self.bits, self.code_bytes)

    def encode(self, operator: str, form: CodeFormat, check_finite: bool, rows: Operand) -> Operand:
        device = default_device()
        codes: Tensor = _encode(self._frame.on_device(device, rows), self.bits, *self._on_device(device))
        if isinstance(rows, Tensor):
            return codes
        array = codes.numpy()
        if check_finite and np.isfinite(rows[are_absent(array)]).all(axis=1).any():
            raise ArgumentError(f"{operator}: float32 cannot resolve x: it has rows far larger than those of the fit")
        return array

    def reader(self, operator: str, name: str, codes: Any) -> Self:
        check_shape(operator, name, codes, self.code_bytes)
        self.check(operator, name, codes)
        return self

    def check(self, operator: str, name: str, codes: Any) -> None:
        if codes.dtype != np.uint8:
            raise ArgumentError(f"{operator}: {name} must be the uint8 that encode gives, got {codes.dtype}")

    def tables(self, device: Device, keeps_zeros: bool = True) -> Sequence[Any]:
        return _decode_rows, self.bits, self.absent(device, keeps_zeros), *self._on_device(device)

    def rows(self, codes: Array, keeps_zeros: bool = True) -> Array:
        rows = self.decode(default_device(), codes, keeps_zeros).numpy()
        if self.is_wide:
            rows = self._frame.restored(rows)
            rows[are_absent(codes)] = 0 if keeps_zeros else np.nan
        return rows

    def _on_device(self, device: Device) -> tuple[Tensor, Tensor]:
        mean = self.uploaded(device, "mean", lambda: np.zeros(self.row_width) if self.is_wide else self.mean)
        return mean, self.uploaded(device, "rotation", self.rotation.view)


def are_absent(codes: Array) -> Array:
    """For a matrix of codes, whether each is that of a row with NaN or inf."""
    return np.asarray(~np.isfinite(np.ascontiguousarray(codes[:, :SCALE_BYTES]).view("<f4")[:, 0]))


def _code_bytes(code_dim: int, bits: int) -> int:
    return SCALE_BYTES + ceil_div(code_dim * bits, 8)


def _bands(device: Device, rows: int, code_dim: int) -> Iterator[slice]:
    """Rows for which one dispatch is neither too long nor too large."""
    most = submission_work(device.info) // (code_dim * max(code_dim, SCALE_WORK))
    return spans(rows, min(most, batch_rows(device.info, code_dim)))


@operator
def _encode(x: Tensor, bits: int, mean: Tensor, rotation: Tensor) -> Any:
    device, (rows, code_dim) = x.device, x.shape
    codes = device.zeros((rows, _code_bytes(code_dim, bits)), np.uint8)
    for band in _bands(device, rows, code_dim):
        count = band.stop - band.start
        shared = {"rotated": device.empty((code_dim, count)), "spoiled": device.zeros(count, np.uint32)}
        shared |= {"first_row": band.start, "first_result": 0, "all_rows": rows, "bits": bits}
        builtin("vq_scalar_rotate")(x=x, mean=mean, rotation=rotation, **shared)
        builtin("vq_scalar_encode")(codes=codes, **shared)
    return codes


def _decode_rows(
    codes: Tensor, rows: slice, result: Tensor, bits: int, absent: Tensor, mean: Tensor, rotation: Tensor
) -> None:
    shared = {"codes": codes, "result": result, "bits": bits, "absent": absent, "mean": mean, "rotation": rotation}
    for band in _bands(codes.device, rows.stop - rows.start, mean.shape[0]):
        own = {"first_row": rows.start + band.start, "first_result": band.start, "rows": band.stop - band.start}
        builtin("vq_scalar_decode")(**shared, **own)
